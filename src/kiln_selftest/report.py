"""Checks, what excuses a failed one, and the verdict they add up to."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from kiln_selftest.outcomes import Outcome, list_faults

Verdict = Literal["verified", "candidate", "partial", "failed"]

TIERS = ("image", "host", "device")
ALL_TIERS = (*TIERS, "serve")  # the last runs only on request
CARD = "device.card"

# What the stack itself promises. It is no excuse that the base broke the promise first.
_NEVER_INHERITED = {"image.pins", "image.lock", "image.environment", "host.import", "device.import"}


@dataclass(frozen=True)
class Check:
    id: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0
    faults: list[str] = field(default_factory=list)
    fix: str = ""

    @property
    def tier(self) -> str:
        return self.id.partition(".")[0]

    @property
    def family(self) -> str:
        """The id without its parameters."""
        return self.id.partition("[")[0]

    def to_json(self) -> dict[str, Any]:
        optional = {key: value for key, value in asdict(self).items() if key in ("faults", "fix") and value}
        return {
            "id": self.id,
            "tier": self.tier,
            "outcome": self.outcome,
            "detail": self.detail,
            "seconds": round(self.seconds, 2),
            **optional,
        }


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    checks: list[Check]
    environment: dict[str, object]
    seconds: float

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "verdict": self.verdict,
            "seconds": round(self.seconds, 1),
            "checks": [check.to_json() for check in self.checks],
            "environment": self.environment,
        }


def waive(check: Check, waivers: dict[str, str]) -> Check:
    reason = waivers.get(check.id) or waivers.get(check.family)
    if check.outcome != "failed" or not reason:
        return check
    return replace(check, outcome="warned", detail=f"Waived: {reason}\n{check.detail}")


def set_apart_inherited(check: Check, base_faults: set[str]) -> Check:
    """Tell the faults that an adopted base came with from those that the build added."""
    inherited = [fault for fault in check.faults if fault in base_faults]
    if check.outcome != "failed" or not inherited or check.family in _NEVER_INHERITED:
        return check
    theirs = f"Already in the untouched base image:\n{list_faults(inherited)}"
    if ours := [fault for fault in check.faults if fault not in base_faults]:
        return replace(check, detail=f"{list_faults(ours, check.fix)}\n{theirs}")
    return replace(check, outcome="warned", detail=theirs)


def verdict_of(checks: list[Check], *, narrowed: bool) -> Verdict:
    if any(check.outcome == "failed" for check in checks):
        return "failed"
    if narrowed:
        return "partial"
    on_the_chip = any(check.id == CARD and check.outcome == "passed" for check in checks)
    return "verified" if on_the_chip else "candidate"
