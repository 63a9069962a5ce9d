"""From a match to what a reader needs: how severe it is, which version fixes it, and how to get that version."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from debian.debian_support import Version as DebianVersion
from msgspec import Struct
from packaging.version import Version

from kiln.audit import remedies
from kiln.audit.advisories import Affected, Record
from kiln.audit.inventory import PYPI, Package
from kiln.audit.remedies import Origin
from kiln.audit.scanner import Match

UNRATED = "unrated"
SEVERITIES = ("negligible", "low", "medium", "high", "critical")
_SYNONYMS = {"unimportant": "negligible", "moderate": "medium"}
_OWN_RATINGS = ("urgency", "ubuntu_priority")
_CVSS_FLOORS = {"critical": 9.0, "high": 7.0, "medium": 4.0, "low": 0.1, "negligible": 0.0}


class Vulnerability(Struct, frozen=True):
    id: str
    aliases: list[str]
    summary: str
    severity: str
    score: float | None
    ecosystem: str
    package: str
    version: str  # as it was matched
    installed: dict[str, str]
    fixed: str | None
    fix: str
    upgrades: list[str]  # what `kiln lock --upgrade-package` must be given, if that can take the fix
    message: str

    @property
    def cves(self) -> list[str]:
        return [name for name in (self.id, *self.aliases) if name.startswith("CVE-")]


def of(match: Match, origin: Origin | None) -> Vulnerability:
    package, first = match.package, match.records[0]
    ratings = filter(None, (_rating(record, package, match.score) for record in match.records))
    severity = max(ratings, key=SEVERITIES.index, default=UNRATED)
    fixed = max(filter(None, (_fixed(each, package) for each in match.records)), key=_order(package), default=None)
    texts = [*(each.summary for each in match.records), *(each.details for each in match.records)]
    summary = textwrap.shorten("".join(c if c.isprintable() else " " for c in next(filter(None, texts), "")), 120)
    aliases = [name for name in match.names if name != first.id]
    known_as = f"{first.id} ({', '.join(aliases)})" if aliases else first.id
    state = f"fixed in {fixed}" if fixed else "with no fix yet"
    message = f"{package} has {known_as}: {severity}, {state}\n{summary}".strip()
    fix, upgrades = remedies.of(package, fixed, origin) if fixed else ("", [])
    about = (package.ecosystem, package.name, package.version, dict(package.installed))
    return Vulnerability(first.id, aliases, summary, severity, match.score, *about, fixed, fix, upgrades, message)


def _rating(record: Record, package: Package, score: float | None) -> str | None:
    """A distribution knows how it built the package, so its word comes before a CVSS score."""
    ratings = record.severity or []
    words = [(each.ecosystem_specific or {}).get(key) for each in _entries(record, package) for key in _OWN_RATINGS]
    words += [each.score for each in ratings if each.type == "Ubuntu"]
    if score is not None and any(each.type.startswith("CVSS") for each in ratings):
        words.append(next(word for word, floor in _CVSS_FLOORS.items() if score >= floor))
    words.append((record.database_specific or {}).get("severity"))
    plain = (str(word).lower().rstrip("*") for word in words)
    return next((known for word in plain if (known := _SYNONYMS.get(word, word)) in SEVERITIES), None)


def _fixed(record: Record, package: Package) -> str | None:
    """The first fix after this version: an advisory has one for each series of releases."""
    order, bounds = _order(package), []
    for event in (event for entry in _entries(record, package) for each in entry.ranges for event in each.events):
        with suppress(ValueError):  # advisories name some releases that are older than PEP 440
            if "fixed" in event and order(event["fixed"]) > order(package.version):
                bounds.append(event["fixed"])
    return min(bounds, key=order, default=None)


def _entries(record: Record, package: Package) -> list[Affected]:
    return [entry for entry in record.affected or () if entry.package.name == package.name]


def _order(package: Package) -> Callable[[str], Any]:
    return Version if package.ecosystem == PYPI else DebianVersion
