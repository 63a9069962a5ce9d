"""Reports: reading them from a container or a file, and keeping the latest one for each image."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from kiln.util import home, toml
from kiln.util.errors import BadInput, Finding
from kiln.util.files import MIB, read_text, write_atomically

FORMAT = 1
MAX_SIZE = 16 * MIB
PASSING = ("verified", "candidate")

# Kept as it was written, so that keys from another release survive. `_Report` is what kiln relies on.
Report = dict[str, Any]


class _Check(msgspec.Struct):
    id: str
    tier: str
    outcome: Literal["passed", "failed", "warned", "skipped", "not-run"]
    detail: str = ""


class _Report(msgspec.Struct):
    format: int
    verdict: Literal["verified", "candidate", "partial", "failed"]
    checks: list[_Check]
    remarks: list[Finding] = []


def parse(text: str | bytes, origin: Path | str) -> Report:
    try:
        if len(text) > MAX_SIZE:
            raise ValueError(f"it is larger than {MAX_SIZE // MIB} MiB")
        report: Report = msgspec.json.decode(text, type=dict)
        toml.require_format(report, FORMAT, origin)
        checked = msgspec.convert(report, _Report)
        outcomes = {check.outcome for check in checked.checks}
        if checked.verdict != "failed" and ("failed" in outcomes or not outcomes):
            raise ValueError(f"its checks do not bear out the verdict `{checked.verdict}`")
    except (ValueError, msgspec.MsgspecError) as error:
        raise BadInput("report.invalid", f"{origin} is not a report: {error}", "Run the self-test again.") from error
    return report


def read(path: Path) -> Report:
    return parse(read_text(path, MAX_SIZE), path)


def path_of(digest: str) -> Path:
    return home.root() / "reports" / f"{digest.removeprefix('sha256:')}.json"


def stored(digest: str) -> Report | None:
    """The latest whole report for the image with this config digest."""
    try:
        report = read(path_of(digest))
    except BadInput:
        return None
    return report if report.get("image") == digest else None


def store(report: Report) -> None:
    write_atomically(path_of(report["image"]), json.dumps(report, indent=1).encode() + b"\n")


def findings(report: Report) -> list[Finding]:
    """What was found on the host, then the checks that failed or warned, in the shape of every other finding."""
    severities: dict[str, Literal["error", "warning"]] = {"failed": "error", "warned": "warning"}
    return msgspec.convert(report.get("remarks", []), list[Finding]) + [
        Finding(severities[check["outcome"]], check["id"], check.get("detail", ""))
        for check in report["checks"]
        if check["outcome"] in severities
    ]


def summary(report: Report) -> str:
    outcomes = [check["outcome"] for check in report["checks"]]
    counts = ", ".join(f"{outcomes.count(each)} {each}" for each in dict.fromkeys(outcomes))
    return f"{report['verdict']} ({counts})"
