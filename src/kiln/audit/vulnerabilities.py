"""From matches to what a reader needs: which are one flaw, how severe it is, and how to get the fix."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from msgspec import Struct

from kiln.audit import records, remedies
from kiln.audit.inventory import PYPI, Package
from kiln.audit.records import Affected, Record
from kiln.audit.remedies import Fix, Origin
from kiln.audit.scanner import Match

UNRATED = "unrated"
SEVERITIES = ("negligible", "low", "medium", "high", "critical")
_SYNONYMS = {"unimportant": "negligible", "moderate": "medium"}
_OWN_RATINGS = ("urgency", "ubuntu_priority")
_CVSS_FLOORS = {"critical": 9.0, "high": 7.0, "medium": 4.0, "low": 0.1, "negligible": 0.0}
_REMOVE = "Remove the package, and replace every secret on the hosts that installed or ran it."


class Vulnerability(Struct, frozen=True):
    id: str
    aliases: list[str]
    summary: str
    severity: str
    score: float | None
    malware: bool
    ecosystem: str
    package: str
    version: str  # as it was matched
    installed: dict[str, str]
    fixed: str | None
    last_affected: str | None  # where the advisory names that, and no fix
    fix: str
    upgrades: list[str]  # what `kiln lock --upgrade-package` must be given, if that can take the fix
    message: str

    @property
    def is_fixable(self) -> bool:
        return bool(self.fixed or self.last_affected)


class Flaw(Struct):
    """The matches that describe one vulnerability of a package."""

    package: Package
    matches: list[Match]
    cves: set[str]
    notices: list[Match] = []  # the DSAs, DLAs and USNs that bundle it with others

    @property
    def records(self) -> list[Record]:
        return [each.advisory.record for each in self.matches]

    @property
    def is_malware(self) -> bool:
        return any(each.is_malware for each in self.records)

    @property
    def names(self) -> set[str]:
        own = {name for each in self.records for name in each.names if records.cve_of(name) in (None, *self.cves)}
        return own | self.cves | {each.advisory.record.id for each in self.notices}

    @property
    def waivers(self) -> list[set[str]]:
        """Each is a set of ids that waives it, if all of them are waived. One CVE's must not hide another."""
        if self.is_malware and not self.package.is_private:  # a private package may only share its name
            return []
        if len(self.cves) > 1:
            return [self.cves, {each.id for each in self.records}]
        return [{name} for name in self.names]


def flaws(package: Package, matches: list[Match], recorded_cves: set[str]) -> list[Flaw]:
    """A distribution's notice gives way to the records of its single CVEs, which have their own scores."""
    singles = {cve for each in matches if each.advisory.record.is_one_cve for cve in each.advisory.record.cves}
    found: list[Flaw] = []
    notices = []
    for match in sorted(matches, key=lambda each: _precedence(each.advisory.record)):
        record, cves = match.advisory.record, match.advisory.record.cves
        if record.is_malware and package.is_vendor_build and not match.advisory.singles_out(package.version):
            continue  # the record is about a namesake on PyPI
        if package.ecosystem != PYPI and not record.is_one_cve and cves & singles:
            notices.append(match)
            if not (cves := cves - singles - recorded_cves):
                continue
        if same := next((each for each in found if _describes(record, cves, each)), None):
            same.matches.append(match)
            same.cves |= cves
        else:
            found.append(Flaw(package, [match], cves))
    for flaw in found:
        flaw.notices = [each for each in notices if each not in flaw.matches and each.advisory.record.cves & flaw.cves]
    return found


def _precedence(record: Record) -> tuple[bool, bool, bool, str]:
    return not record.is_malware, not record.is_one_cve, record.id.startswith("GHSA-"), record.id


def _describes(record: Record, cves: set[str], flaw: Flaw) -> bool:
    return cves == flaw.cves if cves and flaw.cves else bool(record.names & flaw.names)


def of(flaw: Flaw, origin: Origin | None) -> Vulnerability:
    package, first = flaw.package, flaw.records[0]
    ratings = ["critical"] if flaw.is_malware else filter(None, map(_rating, flaw.matches))
    severity = max(ratings, key=SEVERITIES.index, default=UNRATED)
    fix = None if flaw.is_malware else _fix(package, flaw.matches) or _fix(package, flaw.notices)
    advice, upgrades = remedies.of(package, fix, origin) if fix else (_REMOVE if flaw.is_malware else "", [])
    texts = [*(each.summary for each in flaw.records), *(each.details for each in flaw.records)]
    summary = textwrap.shorten("".join(c if c.isprintable() else " " for c in next(filter(None, texts), "")), 120)
    aliases = sorted(flaw.names - {first.id})
    known_as = f"{first.id} ({', '.join(aliases)})" if aliases else first.id
    return Vulnerability(
        id=first.id,
        aliases=aliases,
        summary=summary,
        severity=severity,
        score=max((each.score for each in flaw.matches if each.score is not None), default=None),
        malware=flaw.is_malware,
        ecosystem=package.ecosystem,
        package=package.name,
        version=package.version,
        installed=dict(package.installed),
        fixed=fix.version if fix and not fix.is_after else None,
        last_affected=fix.version if fix and fix.is_after else None,
        fix=advice,
        upgrades=upgrades,
        message=f"{package} has {known_as}: {severity}, {_state(flaw, fix)}\n{summary}".strip(),
    )


def _state(flaw: Flaw, fix: Fix | None) -> str:
    if flaw.is_malware:
        return "known malware"
    if fix:
        return f"affects up to {fix.version}" if fix.is_after else f"fixed in {fix.version}"
    paid = _next_bound(flaw.package, (each.advisory.paid for each in (*flaw.matches, *flaw.notices)), "fixed")
    return f"with no public fix; Ubuntu Pro has one in {paid}" if paid else "with no fix yet"


def _rating(match: Match) -> str | None:
    """A distribution knows how it built the package, so its word comes before a CVSS score."""
    record = match.advisory.record
    words = [(each.ecosystem_specific or {}).get(key) for each in match.advisory.entries for key in _OWN_RATINGS]
    words += [each.score for each in record.severity or () if each.type == "Ubuntu"]
    if match.score is not None:
        words.append(next(word for word, floor in _CVSS_FLOORS.items() if match.score >= floor))
    words.append((record.database_specific or {}).get("severity"))
    plain = (str(word).lower().rstrip("*") for word in words)
    return next((known for word in plain if (known := _SYNONYMS.get(word, word)) in SEVERITIES), None)


def _fix(package: Package, matches: list[Match]) -> Fix | None:
    public = [each.advisory.entries for each in matches if each.advisory.entries != each.advisory.paid]
    if fixed := _next_bound(package, public, "fixed"):
        return Fix(fixed)
    # One database may know that the releases after the other's last affected one are affected too.
    lasts = [_next_bound(package, [entries], "last_affected") for entries in public]
    order = records.version_order(package.ecosystem)
    return Fix(max(filter(None, lasts), key=order), is_after=True) if lasts and all(lasts) else None


def _next_bound(package: Package, advisories: Iterable[list[Affected]], event: str) -> str | None:
    """An advisory has a bound for each series of releases, and the next counts. Of several advisories, the last."""
    order = records.version_order(package.ecosystem)

    def ahead(entries: list[Affected]) -> Iterator[str]:
        for bound in records.bounds(entries, event):
            if order(bound) > order(package.version) or (event != "fixed" and order(bound) == order(package.version)):
                yield bound

    return max(
        filter(None, (min(ahead(each), key=order, default=None) for each in advisories)), key=order, default=None
    )
