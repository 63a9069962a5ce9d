"""The one shape in which rules, the doctor and errors speak, and the exit status each kind of error has."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, TypeVar

from msgspec import Struct

Severity = Literal["error", "warning", "note"]
_Error = TypeVar("_Error", bound="KilnError")


class Finding(Struct, frozen=True):
    severity: Severity
    rule: str
    message: str
    fix: str = ""


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


class KilnError(Exception):
    """A failure that the user can act on. It is shown without a traceback."""

    exit_status: ClassVar[int]

    def __init__(self, rule: str, message: str, fix: str) -> None:
        super().__init__(message)
        self.findings = [Finding("error", rule, message, fix)]
        self.fields: dict[str, Any] = {}  # joins "findings" in the --json object

    @classmethod
    def of(cls: type[_Error], findings: Iterable[Finding]) -> _Error:
        listed = list(findings)
        first = next(finding for finding in listed if finding.severity == "error")
        error = cls(first.rule, first.message, first.fix)
        error.findings = listed
        return error


class Refused(KilnError):
    """A rule, a resolution, a build or a self-test said no."""

    exit_status = 1


class BadInput(KilnError):
    """Bad usage, or a file that is unreadable or invalid."""

    exit_status = 2


class Unavailable(KilnError):
    """Something outside is missing: an engine, a network source or a device."""

    exit_status = 3


def nearest(word: str, choices: Iterable[str]) -> str:
    """A fix for a misspelt word: the closest choice if there is one, and all of them."""
    import difflib

    listed = sorted(choices)
    close = difflib.get_close_matches(word.lower(), listed, n=1)
    suggestion = f"Did you mean `{close[0]}`? " if close else ""
    return f"{suggestion}Choose from: {', '.join(listed)}."
