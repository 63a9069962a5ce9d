"""One advisory in OSV's format, cut down to what applies to a release. https://ossf.github.io/osv-schema/"""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from debian.debian_support import Version as DebianVersion
from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from kiln.audit.inventory import PYPI

_CVE = re.compile(r"(?:[A-Z]+-)?(CVE-\d+-\d+)")  # Debian and Ubuntu prefix it with their names


class Name(Struct):
    ecosystem: str = ""
    name: str = ""

    def name_in(self, ecosystem: str) -> str | None:
        """None if it is for another release, or for a variant such as FIPS."""
        if self.ecosystem.removesuffix(":LTS").replace(":Pro:", ":") not in (ecosystem, ecosystem.partition(":")[0]):
            return None
        return canonicalize_name(self.name) if ecosystem == PYPI else self.name


class Range(Struct):
    type: str
    events: list[dict[str, str]] = []


class Rating(Struct):
    score: str
    type: str = "Ubuntu"  # its earlier records name none


class Affected(Struct, omit_defaults=True):
    package: Name = msgspec.field(default_factory=Name)
    ranges: list[Range] = []
    versions: list[str] = []
    severity: list[Rating] | None = None  # in place of the record's
    ecosystem_specific: dict[str, Any] | None = None


class Record(Struct, omit_defaults=True):
    id: str
    modified: datetime.datetime
    withdrawn: str | None = None
    summary: str = ""
    details: str = ""
    aliases: list[str] | None = None
    upstream: list[str] | None = None
    severity: list[Rating] | None = None
    affected: list[Affected] | None = None
    database_specific: dict[str, Any] | None = None

    @property
    def names(self) -> set[str]:
        return {self.id, *(self.aliases or ()), *(self.upstream or ())}

    @property
    def is_one_cve(self) -> bool:
        return bool(_CVE.fullmatch(self.id))

    @property
    def cves(self) -> set[str]:
        return {cve for name in ([self.id] if self.is_one_cve else self.names) if (cve := cve_of(name))}

    @property
    def is_malware(self) -> bool:
        weaknesses = (self.database_specific or {}).get("cwe_ids") or ()  # GitHub's, of which 506 is malicious code
        return self.id.startswith("MAL-") or "CWE-506" in weaknesses


class Advisory(Struct):
    """What a record says of one package in one release."""

    record: Record
    entries: list[Affected]  # those to match
    paid: list[Affected]  # those of Ubuntu Pro, for an image that does not have it
    bad_bounds: list[str]  # of the ranges that are left out of `entries`, since they end at no version

    def singles_out(self, version: str) -> bool:
        """Whether it lists this release or starts at a certain one, rather than covering all of that name."""
        is_listed = any(spelling(version, PYPI) in entry.versions for entry in self.entries)
        return is_listed or any(bound != "0" for bound in bounds(self.entries, "introduced"))


def cve_of(name: str) -> str | None:
    return match[1] if (match := _CVE.fullmatch(name)) else None


def version_order(ecosystem: str) -> Callable[[str], Any]:
    return Version if ecosystem == PYPI else DebianVersion


def spelling(version: str, ecosystem: str) -> str:
    """The scanner compares a record's listed versions as text, and on PyPI 1.0 is 1.0.0, as 1.0-beta is 1.0b0."""
    return canonicalize_version(version) if ecosystem == PYPI else version


def bounds(entries: list[Affected], event: str) -> Iterator[str]:
    return (each[event] for entry in entries for span in entry.ranges for each in span.events if event in each)


def advisory_on(record: Record, ecosystem: str, name: str, *, has_pro: bool) -> Advisory:
    free: list[Affected] = []
    pro: list[Affected] = []
    bad_bounds: list[str] = []
    for entry in record.affected or ():
        if entry.package.name_in(ecosystem) == name:
            # The scanner gives up on an entry's ranges at the first one of commits.
            ranges = (_comparable(each, ecosystem, bad_bounds) for each in entry.ranges if each.type != "GIT")
            versions = [spelling(each, ecosystem) for each in entry.versions]
            here = replace(entry, package=Name(ecosystem, name), ranges=[*filter(None, ranges)], versions=versions)
            (pro if ":Pro:" in entry.package.ecosystem else free).append(here)
    # Ubuntu files a package that only its paid support fixes under Ubuntu:Pro alone.
    entries, paid = (pro or free, []) if has_pro else (free or pro, pro)
    severity = [rating for entry in entries for rating in entry.severity or ()] or record.severity
    return Advisory(replace(record, affected=None, severity=severity), entries, paid, bad_bounds)


def _comparable(span: Range, ecosystem: str, bad_bounds: list[str]) -> Range | None:
    """The scanner sorts a malformed version below all others, so a range that ends at one would match nothing."""
    events = []
    for kind, bound in (pair for event in span.events for pair in event.items()):
        if kind not in ("fixed", "last_affected") or _is_version(bound, ecosystem):
            events.append({kind: bound})
        elif release := re.match(r"\d+(\.\d+)+", bound):  # records on torch have 2.6.0-NA and 2.6.0-cu124
            events.append({"last_affected": release[0]})
        else:
            bad_bounds.append(bound)
            return None
    return Range(span.type, events)


def _is_version(text: str, ecosystem: str) -> bool:
    try:
        version_order(ecosystem)(text)
    except ValueError:
        return False
    return ecosystem == PYPI or text[0].isdigit()
