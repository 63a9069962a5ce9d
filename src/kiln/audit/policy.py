"""An audit: what was found, what could not be scanned, and which of it counts under the stack's policy."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from kiln.audit import advisories, scanner, vulnerabilities
from kiln.audit.advisories import Export
from kiln.audit.inventory import NotScanned, Package
from kiln.audit.scanner import Match
from kiln.audit.subjects import Subject
from kiln.audit.vulnerabilities import SEVERITIES, UNRATED, Vulnerability
from kiln.site.config import Site
from kiln.stack.audit import Policy
from kiln.util import progress
from kiln.util.errors import Finding, has_errors

_EXPORTS = "https://osv-vulnerabilities.storage.googleapis.com"


@dataclass
class Audit:
    scanned: list[Package] = field(default_factory=list)
    not_scanned: list[NotScanned] = field(default_factory=list)
    dates: dict[str, datetime.date] = field(default_factory=dict)  # of each ecosystem's advisories
    gaps: list[Finding] = field(default_factory=list)  # where data is lacking: errors, unless they are waived
    found: list[tuple[Vulnerability, Finding]] = field(default_factory=list)  # errors where they count
    waived: dict[str, str] = field(default_factory=dict)  # the reason, by id

    @property
    def findings(self) -> list[Finding]:
        return [*(finding for _, finding in self.found), *self.gaps]

    @property
    def notable(self) -> list[Finding]:
        """What counts, or would without a waiver. A real image has hundreds of others, which would bury these."""
        return [each for each in self.findings if each.severity == "error" or each.rule in self.waived]

    @property
    def counted(self) -> list[Vulnerability]:
        return [vulnerability for vulnerability, finding in self.found if finding.severity == "error"]

    @property
    def upgrades(self) -> list[str]:
        return sorted({name for vulnerability in self.counted for name in vulnerability.upgrades})

    @property
    def outcome(self) -> Literal["vulnerable", "not-audited", "passed"]:
        return "vulnerable" if self.counted else "not-audited" if has_errors(self.gaps) else "passed"

    @property
    def summary(self) -> str:
        scope = f"{len(self.scanned)} packages scanned, {len(self.not_scanned)} not"
        if self.found:
            head = f"known vulnerabilities: {len(self.found)}, of which {len(self.counted)} count"
            return f"{head} ({scope})" + "; not audited in full" * bool(self.gaps)
        return f"{'not audited' if self.gaps else 'none found'} ({scope})"


def apply(policy: Policy, subject: Subject, site: Site) -> Audit:
    inventory = subject.inventory
    audit = Audit(not_scanned=list(inventory.not_scanned), gaps=list(inventory.findings))
    exports = {
        ecosystem: export
        for ecosystem in inventory.ecosystems
        if (export := _export(ecosystem, inventory.packages, site, audit))
    }
    audit.gaps = [_after_waivers(gap, [{gap.rule}], policy, audit) for gap in audit.gaps]
    covered = [package for package in inventory.packages if package.ecosystem in exports]
    matches = scanner.scan(covered, list(exports.values()), site)
    for package in inventory.packages:
        export, own = exports.get(package.ecosystem), matches.get(package, [])
        unreadable = dict(_unreadable(package, export, own)) if export else {}
        if reason := "an advisory on it cannot be read" if unreadable else _why_unknown(package, export):
            audit.not_scanned += [NotScanned(name, version, reason) for name, version in package.installed]
        else:
            audit.scanned.append(package)
        for name, cause in unreadable.items():
            message = f"{package} was not checked against {name}: {cause}"
            gap = Finding(
                "error", "audit.unreadable", message, f"Read that advisory. If it does not apply, waive {name}."
            )
            audit.gaps.append(_after_waivers(gap, [{name}, {gap.rule}], policy, audit))
        for flaw in vulnerabilities.flaws(package, own, export.cves if export else set()):
            found = vulnerabilities.of(flaw, subject.origin)
            finding = Finding("error" if _counts(found, policy) else "warning", found.id, found.message, found.fix)
            audit.found.append((found, _after_waivers(finding, flaw.waivers, policy, audit)))
    # The worst come last, where a terminal leaves them in sight.
    audit.found.sort(key=lambda pair: ((UNRATED, *SEVERITIES).index(pair[0].severity), pair[0].package, pair[0].id))
    return audit


def _export(ecosystem: str, packages: list[Package], site: Site, audit: Audit) -> Export | None:
    folder, file = site.settings.advisories, advisories.file_of(ecosystem)
    fix = f"Copy {_EXPORTS}/{file} to {folder or 'FOLDER'}/{file}"
    try:
        if folder is None:
            fix += f', and set advisories = "FOLDER" in {site.file_name}'
            raise advisories.Unusable("no advisories are configured")
        with progress.step(f"read the advisories for {ecosystem}", quiet=True):
            own = [package for package in packages if package.ecosystem == ecosystem]
            export = advisories.read(site.local_path(folder), ecosystem, own)
    except advisories.Unusable as cause:
        message = f"the packages from {ecosystem} were not audited: {cause}"
        audit.gaps.append(Finding("error", "audit.no-data", message, f"{fix}."))
        return None
    if export.damaged:
        message = f"{len(export.damaged)} of the records in {file} cannot be read, such as {export.damaged[0]}"
        audit.gaps.append(Finding("error", "audit.no-data", message, f"{fix}."))
    audit.dates[ecosystem] = export.newest
    age = (datetime.datetime.now(datetime.timezone.utc).date() - export.newest).days
    if age > site.settings.advisories_days:
        message = f"the advisories for {ecosystem} are stale: the newest is from {export.newest}, {age} days ago"
        audit.gaps.append(Finding("error", "audit.stale", message, f"{fix}, or raise advisories_days."))
    return export


def _unreadable(package: Package, export: Export, matches: list[Match]) -> Iterator[tuple[str, str]]:
    """The advisories that may or may not apply, with why. Another database's record of the same flaw settles it."""
    yield from export.invalid.get(package.name, {}).items()
    every = export.advisories.get(package.name, [])
    settling = [*(each for each in every if not each.bad_bounds), *(match.advisory for match in matches)]
    settled = {name for each in settling for name in each.record.names}
    for each in every:
        if not each.record.names & settled:
            yield each.record.id, f"its range ends at {each.bad_bounds[0]!r}, which is no version"


def _why_unknown(package: Package, export: Export | None) -> str | None:
    """A record of malware that took a vendor's package's name on PyPI does not show that OSV follows the real one."""
    if export is None:
        return f"no advisories for {package.ecosystem}"
    is_followed = any(not each.record.is_malware for each in export.advisories.get(package.name, ()))
    return "not from PyPI, and no advisory names it" if package.is_private and not is_followed else None


def _counts(found: Vulnerability, policy: Policy) -> bool:
    """An unrated vulnerability may be of any severity, so it reaches every threshold."""
    is_mild = found.severity in SEVERITIES[: SEVERITIES.index(policy.fail_on or "low")]
    ignores_unfixed = policy.ignore_unfixed or policy.fail_on is None
    return found.malware or not (is_mild or (ignores_unfixed and not found.is_fixable))


def _after_waivers(finding: Finding, ways: list[set[str]], policy: Policy, audit: Audit) -> Finding:
    """Each of `ways` is a set of ids that, if all are waived, waives the finding."""
    complete = [[policy.waive[name] for name in names] for names in ways if names <= set(policy.waive)]
    if finding.severity != "error" or not complete:
        return finding
    waiver = max((min(each, key=lambda one: one.until) for each in complete), key=lambda one: one.until)
    if waiver.has_expired:
        return replace(finding, message=f"{finding.message}\nIts waiver expired on {waiver.until}: {waiver.reason}")
    audit.waived[finding.rule] = waiver.reason
    message = f"{finding.message}\nWaived until {waiver.until}: {waiver.reason}"
    return replace(finding, severity="warning", message=message)
