"""A report as text and as JUnit XML."""

import re
import textwrap
from collections import Counter
from dataclasses import replace
from typing import TextIO
from xml.etree import ElementTree

from kiln_selftest import explain
from kiln_selftest.report import ALL_TIERS, Check, Report

_MEANINGS = {
    "verified": "nothing failed, and the device tier passed on the stack's chip",
    "candidate": "nothing failed, but the stack's chip has not run this image",
    "partial": "nothing failed among the checks that were selected",
    "failed": "do not ship this image",
}
_TROUBLE = ("failed", "warned")
_ADVICE = re.compile(r"^(?:Fix:|Workaround:|The stack waives|To waive) .*", re.MULTILINE)
_JUNIT_ELEMENTS = {"failed": "failure", "skipped": "skipped", "not-run": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def line(check: Check, width: int = 100) -> str:
    headline = _headline(check)
    if len(headline) > width:
        headline = headline[: width - 3] + "..."
    return f"{check.outcome:<8} {check.id:<44} {check.seconds:5.1f}s  {headline}".rstrip()


class Progress:
    """A line for each check as it ends. Those not run for one reason share a line, and no cause is repeated."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._not_run = Counter[str]()
        self._first_with: dict[str, Check] = {}

    def __call__(self, check: Check) -> None:
        if check.outcome == "not-run":
            self._not_run[_headline(check)] += 1
            if self._not_run[_headline(check)] > 1:
                return
        elif check.outcome in _TROUBLE:
            first = self._first_with.setdefault(explain.cause_in(check.detail), check)
            if first is not check:
                check = replace(check, detail=f"as {first.id}")
        print(line(check), file=self._stream, flush=True)

    def finish(self) -> None:
        for reason, count in self._not_run.items():
            if count > 1:
                print(f"not-run  {count - 1} more, as {reason}", file=self._stream, flush=True)


def summary(report: Report) -> str:
    """Each cause of a warning or a failure in full, worst last, then the verdict."""
    by_cause: dict[str, list[Check]] = {}
    for outcome in _TROUBLE:
        for check in report.checks:
            if check.outcome == outcome:
                by_cause.setdefault(explain.cause_in(check.detail), []).append(check)
    parts = [_section(*checks) for checks in sorted(by_cause.values(), key=lambda each: each[0].outcome == "failed")]
    if missing := report.capabilities("missing", "accepted"):
        parts.append("Missing capabilities:\n" + textwrap.indent("\n".join(missing), "    "))
    counts = Counter(check.outcome for check in report.checks)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    parts.append(f"{tally} in {report.seconds:.0f} s\n{report.verdict}: {_MEANINGS[report.verdict]}")
    return "\n" + "\n\n".join(parts)


def _section(first: Check, *others: Check) -> str:
    """One check in full, then the others that have its cause, with any advice that is new."""
    lines = [first.detail, "With the same cause:"] if others else [first.detail]
    given = set(_ADVICE.findall(first.detail))
    for check in others:
        advice = [each for each in _ADVICE.findall(check.detail) if each not in given]
        given.update(advice)
        lines += [f"  {check.outcome} {check.id}", *(f"    {each}" for each in advice)]
    return f"{first.outcome.upper()} {first.id}\n" + textwrap.indent("\n".join(lines), "    ")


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
