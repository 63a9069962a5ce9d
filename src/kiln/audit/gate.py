"""The audit as a check in an image's report, where its stack sets `fail_on`.

The policy is read from the image, so it holds however the image was built and wherever it is tested.
"""

import msgspec

from kiln.audit import policy, subjects
from kiln.engine.base import Engine, Image
from kiln.formats import reports
from kiln.formats.reports import Check, Report
from kiln.host import image_needs
from kiln.util import progress
from kiln.util.errors import Finding, Refused, Unavailable

CHECK = "audit.gate"


def run(
    engine: Engine, image: Image, stack: tuple[str, ...] = ("STACK",), earlier: Report | None = None
) -> Report | None:
    """A report of that one check, or None if the stack asks for none. `stack` is how `kiln lock` is told the stack.

    A node with cards seldom has advisories. There, the audit in an `earlier` report of the same image stands.
    """
    manifest = image_needs.manifest_of(engine, image) if image_needs.is_ours(image) else None
    if manifest is None or (asked := manifest.stack.audit).fail_on is None:
        return None
    if engine.site.settings.advisories is None and earlier and is_passed(earlier):
        progress.say("audit: this host has no advisories, and the image has passed its audit already")
        return _report_of(next(each for each in earlier.checks if each.id == CHECK), [])
    audit = policy.apply(asked, subjects.of_image(engine, image, manifest.stack.id, stack), engine.site)
    progress.say(f"audit: {audit.summary}")
    if audit.outcome == "passed":
        dates = [f"advisories for {ecosystem} up to {date}" for ecosystem, date in audit.dates.items()]
        waived = [f"{name} is waived: {reason}" for name, reason in audit.waived.items()]
        return _report_of(Check(CHECK, "audit", "passed", "; ".join([audit.summary, *dates, *waived])), audit.notable)
    errors = [each.rule for each in audit.notable if each.severity == "error"]
    message = f'[audit] has fail_on = "{asked.fail_on}", so the image is stopped by {", ".join(errors)}'
    if audit.outcome == "not-audited":
        raise Unavailable.of([*audit.notable, Finding("error", CHECK, message, "Get the advisories, and try again.")])
    fix = f'Take the fixes, or add under [audit.waive]: "{errors[0]}" = {{ reason = "...", until = YYYY-MM-DD }}'
    return _report_of(Check(CHECK, "audit", "failed", f"{message}\n{fix}"), audit.notable)


def is_passed(report: Report) -> bool:
    return (check := report.check(CHECK)) is not None and check.outcome == "passed"


def require_not_failed(report: Report | None) -> None:
    if report and report.check(CHECK) and not is_passed(report):
        error = Refused.of(report.findings)
        error.fields = {"report": report.document}
        raise error


def added_to(report: Report, audit: Report | None) -> Report:
    if audit is None:
        return report
    others = [check for check in report.document["checks"] if check["id"] != CHECK]
    return report.updated(checks=[*audit.checks, *others], remarks=[*audit.remarks, *report.remarks])


def _report_of(check: Check, findings: list[Finding]) -> Report:
    verdict = "failed" if check.outcome == "failed" else "partial"
    document = {"format": reports.FORMAT, "verdict": verdict, "checks": [check], "remarks": findings}
    return Report.of(msgspec.to_builtins(document))
