"""Recording a reference. It is written only once the image that carries it has passed."""

from dataclasses import dataclass, replace

from kiln.answers import files
from kiln.engine.base import Engine, Image
from kiln.formats.reports import Check, Report
from kiln.selftest import report_store, runner
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import Refused
from kiln.util.files import write_atomically

_CHECK = "serve.answers"


@dataclass(frozen=True)
class Recording:
    report: Report
    reference: str  # empty if a check failed

    @property
    def changes(self) -> list[Check]:
        return [check for check in self.report.checks if check.id.startswith(_CHECK)]

    def approve(self, stack: Stack) -> None:
        path = files.reference_path(stack)
        progress.report(*(each for each in self.report.findings if each.rule.startswith(_CHECK)))
        write_atomically(path.resolve(), self.reference.encode())  # stacks may share one, through a link
        progress.say(f"answers: wrote {path}; commit it")


def if_due(stack: Stack, *, asked: bool, locked: bool) -> Stack | None:
    """The stack from which to record, if this build is to."""
    previous = files.check(stack, records=asked)
    if stack.checks.answers is None or (previous and not asked):
        return None
    if locked and not asked:
        message = f"{files.reference_path(stack)} is missing, and --locked forbids writing it"
        raise Refused("answers.unrecorded", message, "Run `kiln record`, and commit that file.")
    return carrying(stack, previous)


def carrying(stack: Stack, reference: str) -> Stack:
    return replace(stack, checks=replace(stack.checks, reference=reference))


def record(stack: Stack, engine: Engine, image: Image, options: runner.Options) -> Recording:
    progress.say("answers: recording")
    extras = replace(options.extras, arguments=["-k", _CHECK, "--record"])
    found = runner.run(engine, image, replace(options, tiers=["serve"], extras=extras))
    report = Report.of({key: value for key, value in found.document.items() if key != "reference"})
    if report.verdict == "failed":
        report_store.keep(report)
        return Recording(report, "")
    if not (reference := found.document.get("reference")):
        why = (report.check(_CHECK) or report.checks[0]).detail
        fix = f"Record them where it can run, as with `kiln record {stack.path.name} --vendor cpu`."
        raise Refused("answers.unrecorded", f"the answers cannot be recorded here: {why}", fix)
    return Recording(report, reference)
