"""Findings, which rules, warnings and errors all are, and the exit status of each kind of error."""

import difflib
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
        self.rule = rule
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
    listed = sorted(choices)
    return f"{did_you_mean(word, listed)} Choose from: {', '.join(listed)}.".lstrip()


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Empty unless one choice is a slip of the fingers away: `scan` is no way to spell `clean`."""
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.75)
    return f"Did you mean `{close[0]}`?" if close else ""
