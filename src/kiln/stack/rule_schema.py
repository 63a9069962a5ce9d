"""Rules as data: the tables of images/rules.toml and images/<vendor>/rules.toml, and a stack's own [[rules]].

See docs/reference/rules.md.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kiln.util.toml import Table

Subjects = Mapping[str, str]  # packages, `sdk`, `python`, `chip`, `platform` and `triton-backend`, with their values
Condition = str | list[str]  # a version specifier, or patterns of which one must match the text

# {torch} is that subject's version less its local part, {torch.release} its numbers, and {torch.minor} the first two.
_BLANK = re.compile(r"\{([\w-]+)(?:\.(release|minor))?\}")


class Rule(Table):
    """Wherever all of `when` holds, so must all of `require`. With no `require`, `when` must not hold."""

    id: str
    message: str
    fix: str = ""
    evidence: str = ""
    severity: Literal["error", "warning"] = "error"
    when: dict[str, Condition] = {}
    unless: dict[str, Condition] = {}  # any one that holds lifts the rule
    require: dict[str, Condition] = {}

    def __post_init__(self) -> None:
        if not self.when and not self.require:
            raise ValueError(f"the rule {self.id} needs `when` or `require`")
        for subject, condition in (*self.when.items(), *self.unless.items(), *self.require.items()):
            try:
                if isinstance(condition, str):
                    SpecifierSet(_BLANK.sub("1.0", condition))
            except InvalidSpecifier:
                raise ValueError(
                    f'the rule {self.id}: {subject} = "{condition}" is neither a version specifier, '
                    f'as in ">=2.9,<3", nor a list of patterns, as in ["{condition}"]'
                ) from None

    @property
    def about(self) -> list[str]:
        """The subjects that it reads."""
        blanks = [blank[1] for condition in self.require.values() for blank in _BLANK.finditer(str(condition))]
        return list(dict.fromkeys(map(canonicalize_name, [*self.when, *blanks, *self.require])))

    def is_broken_by(self, subjects: Subjects) -> bool:
        if not all(_holds(name, condition, subjects) for name, condition in self.when.items()):
            return False
        if any(_holds(*each, subjects) for each in self.unless.items()):
            return False
        return not self.require or any(_holds(*each, subjects) is False for each in self.require.items())

    def exact_demands(self, subjects: Subjects) -> dict[str, str]:
        """The versions that its `==` requirements leave no choice about."""
        filled = {name: _filled(each, subjects) for name, each in self.require.items() if isinstance(each, str)}
        exact = {name: re.fullmatch(r"==([\w.]+?)(\.\*)?", text or "") for name, text in filled.items()}
        return {canonicalize_name(name): match[1] for name, match in exact.items() if match}


class Pairing(Table):
    """A package that is released in step with torch. Only minor releases are held to it."""

    id: str
    package: str
    message: str
    evidence: str
    by_torch: dict[str, str]

    def release_for(self, torch: str) -> str | None:
        """The package's release for this torch, else for another patch release of it."""
        alike = [row for row in self.by_torch if minor_of(row) == minor_of(torch)]
        row = max(alike, key=lambda row: Version(row).release == Version(torch).release, default=None)
        return self.by_torch[row] if row else None

    def severity_for(self, subjects: Subjects) -> Literal["error", "warning"] | None:
        """None if the pair is right, or if the table cannot tell."""
        torch, have = (minor_of(subjects.get(name, "")) for name in ("torch", self.package))
        if not torch or have not in map(minor_of, self.by_torch.values()):
            return None
        if wanted := self.release_for(subjects["torch"]):
            return None if have == minor_of(wanted) else "error"
        newest = max(self.by_torch, key=Version)
        return "warning" if torch > minor_of(newest) and have < minor_of(self.by_torch[newest]) else None


class KnownSet(Table):
    """Versions that a source lists together."""

    evidence: str
    versions: dict[str, str]


class RuleBook(Table):
    known: list[KnownSet] = []
    pairings: list[Pairing] = []
    rules: list[Rule] = []


def version_of(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def minor_of(text: str) -> tuple[int, ...]:
    """Empty for text that is no version."""
    version = version_of(text)
    return (version.major, version.minor) if version else ()


def same_version(one: str, other: str) -> bool:
    """2.10.0 and 2.10.0+cpu are the same; 2.10.0+cpu and 2.10.0+cu128 are not."""
    first, second = version_of(one), version_of(other)
    if first is None or second is None:
        return one == other
    return first == second if first.local and second.local else Version(first.public) == Version(second.public)


def _holds(name: str, condition: Condition, subjects: Subjects) -> bool | None:
    """None where a subject is absent, or its version cannot be ordered."""
    value = subjects.get(canonicalize_name(name))
    if value is None:
        return None
    if isinstance(condition, list):
        spellings, patterns = (value, value.removeprefix("linux/")), [_filled(each, subjects) for each in condition]
        if None in patterns:
            return None
        return any(fnmatchcase(spelling, pattern) for spelling in spellings for pattern in filter(None, patterns))
    version, specifier = version_of(value), _filled(condition, subjects)
    if version is None or specifier is None:
        return None
    try:
        return SpecifierSet(specifier).contains(version, prereleases=True)
    except InvalidSpecifier:  # a blank made it so, as in ==1.0rc1.*
        return None


def _filled(specifier: str, subjects: Subjects) -> str | None:
    for blank in _BLANK.finditer(specifier):
        version = version_of(subjects.get(canonicalize_name(blank[1]), ""))
        if version is None:
            return None
        forms = {None: version.public, "release": version.base_version, "minor": f"{version.major}.{version.minor}"}
        specifier = specifier.replace(blank[0], forms[blank[2]])
    return specifier
