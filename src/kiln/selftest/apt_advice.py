"""The self-test names the libraries that it missed. It has no network, so their packages are looked up here."""

import json
from typing import Any

from kiln.base.libraries import Index
from kiln.engine.base import Engine, Image
from kiln.formats.reports import Report
from kiln.host import image_needs
from kiln.util import progress
from kiln.util.errors import KilnError


def add_to(report: Report, engine: Engine, image: Image) -> Report:
    """The report, with `apt` and a line to paste in each check that failed for want of a library."""
    checks = report.document["checks"]
    if not any(map(_missing, checks)):
        return report
    try:
        index = Index(engine, image, is_ours=image_needs.is_ours(image))
    except KilnError as error:
        # The cause may name the site's mirror, and a report travels.
        progress.warn("apt.contents", f"cannot look up the missing libraries: {error}", error.findings[0].fix)
        unknown = "find the package with `apt-file search {}`, as kiln could not read the archive's index"
        return report.updated(
            checks=[
                _with(each, unknown.format(_missing(each)[0].rstrip("*"))) if _missing(each) else each
                for each in checks
            ]
        )
    return report.updated(checks=[_advised(each, index) if _missing(each) else each for each in checks])


def _missing(check: dict[str, Any]) -> list[str]:
    return list(check.get("missing_libraries", [])) if check["outcome"] == "failed" else []


def _advised(check: dict[str, Any], index: Index) -> dict[str, Any]:
    packages = sorted(set(filter(None, map(index.package_with, _missing(check)))))
    if not packages:
        return _with(check, f"no package of {index.title} has {' or '.join(_missing(check)[:3])}")
    return _with(check, f"on {index.title}, add to the stack:\n    apt = {json.dumps(packages)}") | {"apt": packages}


def _with(check: dict[str, Any], advice: str) -> dict[str, Any]:
    """After the check's own fix, and before the lines on waiving it."""
    fix = check.get("fix", "")
    before, own, after = check["detail"].rpartition(f"Fix: {fix}")
    detail = f"{before}{own}\nFix: {advice}{after}" if own else f"{after}\nFix: {advice}"
    return check | {"detail": detail, "fix": f"{fix}; {advice}".removeprefix("; ")}
