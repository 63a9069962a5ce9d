"""The audit that a build must pass, where its stack sets `fail_on`."""

from kiln.audit import judge, subjects
from kiln.engine.base import Engine, Image
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import Finding, Refused, Unavailable


def require_passing(stack: Stack, engine: Engine, image: Image) -> None:
    """It comes before the self-test, so that an image that it stops has no report with which to be pushed."""
    policy = stack.checks.audit
    if policy.fail_on is None:
        return None
    words = subjects.arguments_of(stack, stack.id if stack.identity.shipped else str(stack.path))
    audit = judge.run(subjects.of_image(engine, image, stack.id, words), policy, engine.site)
    progress.say(f"audit: {audit.summary}")
    # What is below the threshold would bury the rest on every build. `kiln audit` shows it.
    findings = [each for each in audit.findings if each.severity == "error" or each.rule in audit.waived]
    if audit.outcome == "passed":
        return progress.report(*findings)
    first = next(each.rule for each in findings if each.severity == "error")
    waiver = f'"{first}" = {{ reason = "...", until = YYYY-MM-DD }}'
    message = f'{stack.id} gets no tag, because [audit] has fail_on = "{policy.fail_on}"'
    findings.append(Finding("error", "audit.gate", message, f"Take the fixes, or add under [audit.waive]: {waiver}"))
    raise (Refused if audit.counted else Unavailable).of(findings)
