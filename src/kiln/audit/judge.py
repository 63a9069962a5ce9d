"""An audit: what was found, what could not be judged, and which of it counts under the stack's policy."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from kiln.audit import advisories, scanner, vulnerabilities
from kiln.audit.advisories import Export
from kiln.audit.inventory import Package, Unjudged
from kiln.audit.subjects import Subject
from kiln.audit.vulnerabilities import SEVERITIES, UNRATED, Vulnerability
from kiln.site.config import Site
from kiln.stack.audit import Policy
from kiln.util import progress
from kiln.util.errors import Finding, has_errors

_EXPORTS = "https://osv-vulnerabilities.storage.googleapis.com"


@dataclass
class Audit:
    judged: list[Package] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    dates: dict[str, datetime.date] = field(default_factory=dict)  # of each ecosystem's advisories
    gaps: list[Finding] = field(default_factory=list)  # errors where data is lacking, and warnings of lesser limits
    found: list[tuple[Vulnerability, Finding]] = field(default_factory=list)  # errors where they count
    waived: dict[str, str] = field(default_factory=dict)  # the reason, by id

    @property
    def findings(self) -> list[Finding]:
        return [*(finding for _, finding in self.found), *self.gaps]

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
        scope = f"{len(self.judged)} packages judged, {len(self.unjudged)} not"
        if self.found:
            head = f"known vulnerabilities: {len(self.found)}, of which {len(self.counted)} count"
            return f"{head} ({scope})" + "; not audited in full" * has_errors(self.gaps)
        lacks_data = any(each.rule != "audit.os-unlocked" for each in self.gaps)  # waived or not
        return f"{'not audited' if lacks_data else 'none found'} ({scope})"


def run(subject: Subject, policy: Policy, site: Site) -> Audit:
    inventory = subject.inventory
    audit = Audit(unjudged=list(inventory.unjudged), gaps=list(inventory.findings))
    exports = []
    for ecosystem in sorted({package.ecosystem for package in inventory.packages}):
        packages = [package for package in inventory.packages if package.ecosystem == ecosystem]
        export = _export(ecosystem, packages, site, audit)
        exports += [export] if export else []
        _sort_out(packages, export, audit)
    found = (vulnerabilities.of(match, subject.origin) for match in scanner.scan(audit.judged, exports, site))
    # The worst come last, where a terminal leaves them in sight.
    for each in sorted(found, key=lambda each: ((UNRATED, *SEVERITIES).index(each.severity), each.package, each.id)):
        audit.found.append((each, _weighed(each, policy, audit)))
    audit.gaps = [_after_waivers(gap, [[gap.rule]], policy, audit) for gap in audit.gaps]
    return audit


def _export(ecosystem: str, packages: list[Package], site: Site, audit: Audit) -> Export | None:
    folder, file = site.settings.advisories, f"{ecosystem.partition(':')[0]}/all.zip"
    fix = f"Copy {_EXPORTS}/{file} to {folder or 'FOLDER'}/{file}"
    try:
        if folder is None:
            fix += f', and set advisories = "FOLDER" in {site.file_name}'
            raise advisories.Unusable("no advisories are configured")
        with progress.step(f"read the advisories for {ecosystem}", quiet=True):
            export = advisories.read(site.local_path(folder), ecosystem, {package.name for package in packages})
    except advisories.Unusable as cause:
        message = f"the packages from {ecosystem} were not audited: {cause}"
        audit.gaps.append(Finding("error", "audit.no-data", message, f"{fix}."))
        return None
    audit.dates[ecosystem] = export.newest
    age = (datetime.datetime.now(datetime.timezone.utc).date() - export.newest).days
    if age > site.settings.advisories_days:
        message = f"the advisories for {ecosystem} are stale: the newest is from {export.newest}, {age} days ago"
        audit.gaps.append(Finding("error", "audit.stale", message, f"{fix}, or raise advisories_days."))
    return export


def _sort_out(packages: list[Package], export: Export | None, audit: Audit) -> None:
    records = export.records.values() if export else ()
    named = {entry.package.name for record in records for entry in record.affected or ()}
    for package in packages:
        if export and (package.name in named or not package.is_private):
            audit.judged.append(package)
        else:
            reason = "not from PyPI, and no advisory names it" if export else f"no advisories for {package.ecosystem}"
            audit.unjudged += [Unjudged(name, version, reason) for name, version in package.installed]


def _weighed(found: Vulnerability, policy: Policy, audit: Audit) -> Finding:
    """An unrated vulnerability may be of any severity, so it reaches every threshold."""
    is_mild = found.severity in SEVERITIES[: SEVERITIES.index(policy.fail_on or SEVERITIES[0])]
    is_ignored = is_mild or (policy.ignore_unfixed and not found.fixed)
    finding = Finding("warning" if is_ignored else "error", found.id, found.message, found.fix)
    # A distribution's advisory may bundle several CVEs, and a waiver of one must not hide the others.
    names = [[found.id], found.cves] if len(found.cves) > 1 else [[name] for name in (found.id, *found.aliases)]
    return _after_waivers(finding, names, policy, audit)


def _after_waivers(finding: Finding, ways: list[list[str]], policy: Policy, audit: Audit) -> Finding:
    """Each of `ways` is a set of ids that, if all are waived, waives the finding."""
    complete = [[policy.waive[name] for name in names] for names in ways if set(names) <= set(policy.waive)]
    if finding.severity != "error" or not complete:
        return finding
    waiver = max((min(each, key=lambda one: one.until) for each in complete), key=lambda one: one.until)
    if waiver.has_expired:
        return replace(finding, message=f"{finding.message}\nIts waiver expired on {waiver.until}: {waiver.reason}")
    audit.waived[finding.rule] = waiver.reason
    message = f"{finding.message}\nWaived until {waiver.until}: {waiver.reason}"
    return replace(finding, severity="warning", message=message)
