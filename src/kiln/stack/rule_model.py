"""Rules as data: the tables of images/<vendor>/rules.toml, and a stack's own [[rules]]."""

from __future__ import annotations

from typing import Literal

from kiln.decode import Table


class Rule(Table):
    """Wherever all of `when` holds, so must all of `require`.

    Keys are packages, `sdk` or `python` with a version specifier, or `chip` or `platform` with a list.
    """

    id: str
    message: str
    fix: str = ""
    evidence: str = ""
    severity: Literal["error", "warning"] = "error"
    when: dict[str, str | list[str]] = {}
    require: dict[str, str | list[str]] = {}


class KnownSet(Table):
    """Versions that are known to work together."""

    evidence: str
    versions: dict[str, str]


class RuleBook(Table):
    known: list[KnownSet] = []
    rules: list[Rule] = []
