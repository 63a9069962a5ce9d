"""Checks, and the verdict that they add up to."""

from dataclasses import dataclass, field
from typing import Any, Literal

from kiln_selftest.outcomes import Faults, Outcome

Verdict = Literal["verified", "candidate", "partial", "failed"]

TIERS = ("image", "host", "device")
ALL_TIERS = (*TIERS, "serve")  # the last runs on request, and for an image that is a server
CARD = "device.card"


@dataclass(frozen=True)
class Check:
    id: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0
    faults: Faults = field(default_factory=dict)
    fix: str = ""
    tolerated: list[str] = field(default_factory=list)  # faults that do not fail it
    missing_libraries: list[str] = field(default_factory=list)  # the host looks up their packages
    waive_as: list[str] = field(default_factory=list)  # keys that would each waive it, the best first
    capability: Literal["", "present", "missing", "accepted"] = ""  # the last: missing, as the stack says it may be

    @property
    def tier(self) -> str:
        return self.id.partition(".")[0]

    @property
    def family(self) -> str:
        """The id without its parameters."""
        return self.id.partition("[")[0]

    def to_json(self) -> dict[str, Any]:
        optional = {
            "faults": list(self.faults),
            "fix": self.fix,
            "tolerated": self.tolerated,
            "missing_libraries": self.missing_libraries,
        }
        return {
            "id": self.id,
            "tier": self.tier,
            "outcome": self.outcome,
            "detail": self.detail,
            "seconds": round(self.seconds, 2),
            **{key: value for key, value in optional.items() if value},
        }


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    checks: list[Check]
    environment: dict[str, object]
    seconds: float
    server_log: str | None = None  # kiln moves it to a file beside the report
    reference: str | None = None  # with --record

    def capabilities(self, *states: str) -> list[str]:
        return [check.id for check in self.checks if check.capability in states]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "verdict": self.verdict,
            "seconds": round(self.seconds, 1),
            "checks": [check.to_json() for check in self.checks],
            "capabilities": {
                "present": self.capabilities("present"),
                "missing": self.capabilities("missing", "accepted"),
                "accepted": self.capabilities("accepted"),
            },
            "environment": self.environment,
            **({} if self.reference is None else {"reference": self.reference}),
            **({} if self.server_log is None else {"server_log": self.server_log}),
        }


def verdict_of(checks: list[Check], *, narrowed: bool) -> Verdict:
    if any(check.outcome == "failed" for check in checks):
        return "failed"
    if narrowed:
        return "partial"
    on_the_chip = any(check.id == CARD and check.outcome == "passed" for check in checks)
    return "verified" if on_the_chip else "candidate"
