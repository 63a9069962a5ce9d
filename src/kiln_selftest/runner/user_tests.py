"""A test that did not run is not a pass."""

import os
from collections.abc import Callable

from kiln_selftest.report import Check
from kiln_selftest.runner.jobs import DESELECTED, Job


def unless_any_ran(job: Job, results: list[Check], lack_of_card: Callable[[], str]) -> Check | None:
    """What to say of a `tests` entry whose own results would let it pass for nothing."""
    if any(check.outcome != "skipped" for check in results):
        return None
    if reasons := [check.detail for check in results if check.detail != DESELECTED]:
        if lack := lack_of_card():  # the tests may be for the card, and will be held to this where there is one
            return Check(job.id, "not-run", f"every test was skipped, and {lack}")
        fault, fix = f"every one was skipped. The first says: {reasons[0]}", "give the image what they ask for"
    elif results:
        fault, fix = "a hook in a conftest.py left out every one", "let one run"
    elif os.path.exists(job.paths[0]):
        fault, fix = "pytest found none, or a conftest.py ended it first", "name files test_*.py and functions test_*"
    else:
        fault, fix = "the entry holds no file, apart from dot files and dangling links", "add a test_*.py"
    fix += ", or take the entry out of `tests`"
    return Check(job.id, "failed", f"No tests ran: {fault}\nFix: {fix}", fix=fix, waive_as=[job.id])
