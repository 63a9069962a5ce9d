"""A report as text and as JUnit XML."""

import re
import textwrap
from collections import Counter
from typing import TextIO
from xml.etree import ElementTree

from kiln_selftest.report import ALL_TIERS, Check, Report

_MEANINGS = {
    "verified": "nothing failed, and the device tier passed on the stack's chip",
    "candidate": "nothing failed, but the stack's chip has not run this image",
    "partial": "nothing failed among the checks that were selected",
    "failed": "do not ship this image",
}
_JUNIT_ELEMENTS = {"failed": "failure", "skipped": "skipped", "not-run": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def line(check: Check, width: int = 100) -> str:
    headline = _headline(check)
    if len(headline) > width:
        headline = headline[: width - 3] + "..."
    return f"{check.outcome:<8} {check.id:<44} {check.seconds:5.1f}s  {headline}".rstrip()


class Progress:
    """A line for each check as it ends. Checks that did not run for the same reason share one."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._not_run = Counter[str]()

    def __call__(self, check: Check) -> None:
        if check.outcome == "not-run":
            self._not_run[_headline(check)] += 1
            if self._not_run[_headline(check)] > 1:
                return
        print(line(check), file=self._stream, flush=True)

    def finish(self) -> None:
        for reason, count in self._not_run.items():
            if count > 1:
                print(f"not-run  {count - 1} more, as {reason}", file=self._stream, flush=True)


def summary(report: Report) -> str:
    """Every warning and failure in full, worst last, then the verdict."""
    parts = [
        f"{outcome.upper()} {check.id}\n{textwrap.indent(check.detail, '    ')}"
        for outcome in ("warned", "failed")
        for check in report.checks
        if check.outcome == outcome
    ]
    counts = Counter(check.outcome for check in report.checks)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    parts.append(f"{tally} in {report.seconds:.0f} s\n{report.verdict}: {_MEANINGS[report.verdict]}")
    return "\n" + "\n\n".join(parts)


def junit(report: Report) -> bytes:
    root = ElementTree.Element("testsuites", _counts(report.checks), name="kiln-selftest")
    for tier in ALL_TIERS:
        if checks := [check for check in report.checks if check.tier == tier]:
            suite = ElementTree.SubElement(root, "testsuite", _counts(checks), name=tier)
            suite.extend([_testcase(check) for check in checks])
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _testcase(check: Check) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=check.tier, name=check.id, time=f"{check.seconds:.2f}")
    if tag := _JUNIT_ELEMENTS.get(check.outcome):
        message = f"{check.outcome}: {_headline(check)}"
        ElementTree.SubElement(case, tag, message=message).text = check.detail
    elif check.detail:
        ElementTree.SubElement(case, "system-out").text = f"{check.outcome}: {check.detail}"
    return case


def _counts(checks: list[Check]) -> dict[str, str]:
    tags = Counter(_JUNIT_ELEMENTS.get(check.outcome) for check in checks)
    return {
        "tests": str(len(checks)),
        "failures": str(tags["failure"]),
        "errors": "0",
        "skipped": str(tags["skipped"]),
        "time": f"{sum(check.seconds for check in checks):.2f}",
    }


def _headline(check: Check) -> str:
    first, _, rest = check.detail.partition("\n")
    return f"{first} {rest.splitlines()[0]}" if first.endswith(":") and rest else first
