"""Reports as JUnit XML: a suite for each image, and a case for each check."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from kiln.formats.reports import Check, Report
from kiln.util import progress
from kiln.util.errors import KilnError
from kiln.util.files import require_writable, write_atomically

_ELEMENTS = {"failed": "failure", "skipped": "skipped", "not-run": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@contextmanager
def written_to(path: Path | None) -> Iterator[dict[str, Report]]:
    """Collects reports by name. What stops kiln sooner is a failure too, so CI never shows an earlier run."""
    by_image: dict[str, Report] = {}
    if path is None:
        yield by_image
        return
    require_writable(path, "--junit")
    path.unlink(missing_ok=True)
    try:
        yield by_image
    except KilnError as error:
        by_image["kiln"] = Report.of_failure(progress.redact(f"not tested: {error}"))
        raise
    finally:
        if by_image:
            write_atomically(path, render(by_image))


def render(by_image: Mapping[str, Report]) -> bytes:
    every_check = [check for report in by_image.values() for check in report.checks]
    root = ElementTree.Element("testsuites", _counts(every_check), name="kiln test")
    for name, report in by_image.items():
        suite = ElementTree.SubElement(root, "testsuite", _counts(report.checks), name=name)
        for check in report.checks:
            _add_case(suite, name, check)
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _add_case(suite: ElementTree.Element, image: str, check: Check) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=image, name=check.id, time=f"{check.seconds:.2f}")
    text = f"{check.outcome}: {check.detail}".removesuffix(": ")
    if tag := _ELEMENTS.get(check.outcome):
        ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text
    elif check.detail:
        ElementTree.SubElement(case, "system-out").text = text


def _counts(checks: list[Check]) -> dict[str, str]:
    tags = [_ELEMENTS.get(check.outcome) for check in checks]
    return {
        "tests": str(len(checks)),
        "failures": str(tags.count("failure")),
        "errors": "0",
        "skipped": str(tags.count("skipped")),
        "time": f"{sum(check.seconds for check in checks):.2f}",
    }
