"""How a check ends, other than by returning or by failing an assertion."""

from collections.abc import Iterable
from typing import Any, Literal, NoReturn

Outcome = Literal["passed", "failed", "warned", "skipped", "not-run"]
Faults = dict[str, list[str]]  # each fault, with the packages whose waiver covers it
BY_SEVERITY = ("passed", "skipped", "not-run", "warned", "failed")

_notes: list[str] = []
_facts: dict[str, object] = {}


class Declared(Exception):
    """An outcome that the suite chose, with the reason for it."""

    def __init__(self, outcome: Outcome, detail: str, **more: Any) -> None:
        """`more` holds the other fields of a report's check."""
        super().__init__(detail)
        self.outcome = outcome
        self.detail = detail
        self.more = more


def skip(reason: str) -> NoReturn:
    """The check does not apply to this stack."""
    raise Declared("skipped", reason)


def lacks(what: str) -> NoReturn:
    """The vendor cleanly declines this, or takes a slower route. runner/capabilities.py says whether that fails."""
    raise Declared("skipped", what, capability="missing")


def not_run(reason: str) -> NoReturn:
    """The check applies, but the hardware for it is absent."""
    raise Declared("not-run", reason)


def warn(fault: str) -> NoReturn:
    """A known fault. Say the workaround too."""
    raise Declared("warned", fault)


def fail(fault: str) -> NoReturn:
    """A failure that its message explains better than a traceback would."""
    raise Declared("failed", fault)


def require_none(faults: Iterable[str], *, fix: str) -> None:
    """Fail if there are faults. Each is compared by its text with those of an adopted base."""
    require_none_of_packages({fault: [] for fault in faults}, fix=fix)


def require_none_of_packages(faults: Faults, *, fix: str) -> None:
    """The same, for a check that a stack may waive package by package: see PACKAGE_CHECKS in the builder."""
    if found := dict(sorted(faults.items())):
        raise Declared("failed", list_faults(list(found), fix), faults=found, fix=fix)


def list_faults(faults: list[str], fix: str = "", limit: int = 20) -> str:
    lines = faults[:limit]
    if len(faults) > limit:
        lines.append(f"... and {len(faults) - limit} more, listed in the JSON report")
    if fix:
        lines.append(f"Fix: {fix}")
    return "\n".join(lines)


def note(text: str) -> None:
    """Add to the detail of a check that passes."""
    _notes.append(text)


def record(**facts: object) -> None:
    """Add to the report's `environment`."""
    _facts.update(facts)


def take_remarks() -> tuple[str, dict[str, object]]:
    """What was noted and recorded since the last call."""
    remarks = "; ".join(_notes), dict(_facts)
    _notes.clear()
    _facts.clear()
    return remarks
