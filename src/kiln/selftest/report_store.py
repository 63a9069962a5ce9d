"""The report that counts for each image in this home, by the image's config digest."""

from pathlib import Path

from kiln.formats import reports, verdicts
from kiln.formats.reports import Report
from kiln.util import home
from kiln.util.errors import BadInput, Finding
from kiln.util.files import write_atomically


def path_of(digest: str) -> Path:
    return home.root() / "reports" / f"{digest.removeprefix('sha256:')}.json"


def server_log_of(digest: str, *, is_standard: bool = True) -> Path:
    """A narrowed run leaves the stored report alone, and so its log too."""
    return path_of(digest).with_suffix(".server.log" if is_standard else ".partial.server.log")


def find(digest: str) -> Report | None:
    try:
        report = reports.read(path_of(digest))
    except BadInput:
        return None
    return report if report.image == digest else None


def keep(report: Report, *, imported: bool = False) -> Report:
    """Store a whole report, unless the stored one outranks it. Returns the one that counts."""
    stored = find(report.image)
    if stored and not (verdicts.import_replaces if imported else verdicts.own_run_replaces)(stored, report):
        return stored
    write_atomically(path_of(report.image), report.encode())
    return report


def has_failed(digest: str) -> bool:
    report = find(digest)
    return report is not None and report.verdict == "failed"


def failed_here(digest: str, name: str) -> Finding:
    message = f"{name} failed its latest self-test here; see {path_of(digest)}"
    return Finding("warning", "image.failed-here", message, f"If this host was at fault, run `kiln test {name}` again.")
