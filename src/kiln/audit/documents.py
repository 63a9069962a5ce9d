"""An audit as SARIF 2.1.0, and an inventory as a CycloneDX SBOM."""

from typing import Any
from urllib.parse import quote

from kiln import __version__
from kiln.audit.inventory import PYPI, Inventory, Package
from kiln.audit.judge import Audit
from kiln.audit.vulnerabilities import Vulnerability
from kiln.base.system import OsPackage
from kiln.release import sbom
from kiln.util.errors import Finding, has_errors
from kiln.util.files import short_hash

# GitHub sorts alerts by a number, and kiln's severity is not always that of the CVSS score.
_AS_SCORE = {"negligible": "0.1", "low": "2.0", "medium": "5.5", "high": "8.0", "critical": "9.5"}


def sarif(audit: Audit, location: str) -> dict[str, Any]:
    """Lacking data is a result too, since a viewer shows a run with no results as clean."""
    place = [{"physicalLocation": {"artifactLocation": {"uri": quote(location)}, "region": {"startLine": 1}}}]

    def result(finding: Finding, about: str) -> dict[str, Any]:
        reason = audit.waived.get(finding.rule)
        return {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": f"{finding.message}\n{finding.fix}".strip()},
            "locations": place,
            "partialFingerprints": {"kiln/v1": short_hash(finding.rule, about)},
            "suppressions": [{"kind": "external", "justification": reason}] if reason else [],
        }

    rules = {gap.rule: {"id": gap.rule} for gap in audit.gaps} | {each.id: _rule(each) for each, _ in audit.found}
    unjudged = [
        {"level": "note", "message": {"text": f"{each.name} {each.version} was not judged: {each.reason}"}}
        for each in audit.unjudged
    ]
    run = {
        "tool": {"driver": {"name": "torchkiln", "version": __version__, "rules": list(rules.values())}},
        "invocations": [{"executionSuccessful": not has_errors(audit.gaps), "toolExecutionNotifications": unjudged}],
        "results": [
            *(result(finding, each.package) for each, finding in audit.found),
            *(result(gap, gap.message) for gap in audit.gaps),
        ],
    }
    return {"version": "2.1.0", "runs": [run]}


def _rule(found: Vulnerability) -> dict[str, Any]:
    score = {"security-severity": _AS_SCORE[found.severity]} if found.severity in _AS_SCORE else {}
    return {
        "id": found.id,
        "shortDescription": {"text": found.summary or found.id},
        "helpUri": f"https://osv.dev/vulnerability/{quote(found.id)}",
        "properties": {"tags": ["security"], **score},
    }


def sbom_of(name: str, inventory: Inventory) -> dict[str, Any]:
    """For a lock or a foreign image. An image of kiln's has the fuller SBOM that `kiln push` attaches."""
    components = [_component(package, *each) for package in inventory.packages for each in package.installed]
    components += [{"type": "library", "name": each.name, "version": each.version} for each in inventory.unjudged]
    return sbom.of_components({"name": name}, components, __version__)


def _component(package: Package, name: str, version: str) -> dict[str, Any]:
    if package.ecosystem == PYPI:
        return sbom.library(name, version, sbom.python_url(name, version))
    distribution, _, release = package.ecosystem.partition(":")
    return sbom.os_component(OsPackage("deb", name, version, ""), {"ID": distribution, "VERSION_ID": release})
