"""The garbage collector's first full pass waits, and all is as before once it has run."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info >= (3, 14), reason="its collector may have no third generation")

START = """
import gc
{before}
from kiln_compat._full_collection import PATCH
PATCH.run()
full = lambda: gc.get_stats()[2]["collections"]
usual, kept = full(), []
make = lambda count: kept.extend([[] for _ in range(count)])
"""


def printed(code, before=""):
    command = [sys.executable, "-c", START.format(before=before) + code]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout.split()


def test_the_pass_waits_for_a_million_objects_and_then_the_threshold_is_back():
    code = "make(600_000); print(full() > usual); make(900_000); print(full() > usual, gc.get_threshold()[2])"
    assert printed(code) == ["False", "True", "10"]


def test_a_collection_that_is_asked_for_ends_the_wait():
    assert printed("print(gc.get_threshold()[2] > 10); gc.collect(); print(gc.get_threshold()[2])") == ["True", "10"]


def test_a_program_that_ends_during_the_wait_ends_quietly():
    assert printed("print(PATCH.state)") == ["applied"]


def test_the_programs_own_thresholds_stay():
    assert printed("gc.set_threshold(9, 8, 7); gc.collect(); print(*gc.get_threshold())") == ["9", "8", "7"]
    code = "make(600_000); print(full() > usual, PATCH.state)"
    assert printed(code, before="gc.set_threshold(700, 10, 9)") == ["True", "skipped"]
