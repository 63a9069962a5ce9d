"""A self-test report. docs/reference/formats.md describes its keys."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kiln.util import toml
from kiln.util.errors import BadInput, Finding, Severity
from kiln.util.files import MIB, read_text

FORMAT = 1
MAX_SIZE = 16 * MIB
WHOLE_RUN = "image.selftest"  # the one check of a report that stands for a self-test that gave none

Verdict = Literal["verified", "candidate", "partial", "failed"]
Outcome = Literal["passed", "failed", "warned", "skipped", "not-run"]


class Check(Struct, frozen=True):
    id: str
    tier: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0


class Patch(Struct, frozen=True):
    name: str
    state: str


class Environment(Struct, frozen=True):
    """Any part may be absent: a self-test that died leaves none."""

    python: str | None = None
    platform: str | None = None
    torch: str | None = None
    packages: dict[str, str | None] = {}
    cards: list[str] = []
    compat: list[Patch] | None = None
    heuristics: dict[str, list[str]] = {}


class Capabilities(Struct, frozen=True):
    """Ids of checks."""

    present: list[str] = []
    missing: list[str] = []
    accepted: list[str] = []  # those of `missing` that the stack does without


class TestHost(Struct, frozen=True):
    name: str = ""
    cards: list[str] = []
    ids: list[int] = []
    driver: str | None = None


class Checkout(Struct, frozen=True):
    commit: str
    clean: bool  # no file of the repository was changed or untracked
    stack: str  # its path in the repository

    def __str__(self) -> str:
        return self.commit + ("" if self.clean else " with uncommitted changes")


class Report(Struct, frozen=True):
    format: int
    verdict: Verdict
    checks: list[Check]
    document: dict[str, Any]  # as it was written, so that the keys of another release survive
    environment: Environment = Environment()
    capabilities: Capabilities = Capabilities()
    image: str = ""  # the config digest of the image that it is about
    sdk: str | None = None
    host: TestHost = TestHost()
    remarks: list[Finding] = []
    source: Checkout | None = None  # what the image was built from

    @classmethod
    def of(cls, document: dict[str, Any]) -> Report:
        present = {key: value for key, value in document.items() if value is not None}
        return msgspec.convert(present | {"document": document}, cls)

    @classmethod
    def of_failure(cls, cause: str) -> Report:
        check = Check(WHOLE_RUN, "image", "failed", cause)
        return cls.of({"format": FORMAT, "verdict": "failed", "checks": [msgspec.to_builtins(check)]})

    def updated(self, **fields: object) -> Report:
        return Report.of(self.document | msgspec.to_builtins(fields))

    def check(self, check_id: str) -> Check | None:
        return next((check for check in self.checks if check.id == check_id), None)

    @property
    def passed_on_device(self) -> list[str]:
        """Its capabilities are among these, even if it was written before reports listed any."""
        return [check.id for check in self.checks if check.tier == "device" and check.outcome == "passed"]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.document), indent=1) + b"\n"

    @property
    def findings(self) -> list[Finding]:
        """What was found on the host, then the checks that failed or warned."""
        severities: dict[Outcome, Severity] = {"failed": "error", "warned": "warning"}
        notable = (check for check in self.checks if check.outcome in severities)
        return [*self.remarks, *(Finding(severities[check.outcome], check.id, check.detail) for check in notable)]

    @property
    def summary(self) -> str:
        counts = Counter(check.outcome for check in self.checks)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        lacking = f"; capabilities missing: {len(self.capabilities.missing)}" if self.capabilities.missing else ""
        return f"{self.verdict} ({tally}{lacking})"


def parse(text: str | bytes, origin: Path | str) -> Report:
    try:
        if len(text) > MAX_SIZE:
            raise ValueError(f"it is larger than {MAX_SIZE // MIB} MiB")
        document = msgspec.json.decode(text, type=dict)
        toml.require_format(document, FORMAT, origin)
        report = Report.of(document)
        outcomes = {check.outcome for check in report.checks}
        if report.verdict != "failed" and ("failed" in outcomes or not outcomes):
            raise ValueError(f"its checks do not bear out the verdict `{report.verdict}`")
    except (ValueError, msgspec.MsgspecError) as error:
        raise BadInput("report.invalid", f"{origin} is not a report: {error}", "Run the self-test again.") from error
    return report


def read(path: Path) -> Report:
    return parse(read_text(path, MAX_SIZE), path)
