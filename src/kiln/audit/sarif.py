"""An audit as SARIF 2.1.0, in the form that GitHub's code scanning reads."""

import re
from typing import Any
from urllib.parse import quote

from kiln import __version__
from kiln.audit.policy import Audit
from kiln.audit.vulnerabilities import Vulnerability
from kiln.util.errors import Finding
from kiln.util.files import short_hash

# GitHub sorts alerts by a number, and kiln's severity is not always that of the CVSS score.
_AS_SCORE = {"low": "2.0", "medium": "5.5", "high": "8.0", "critical": "9.5"}


def document(audit: Audit, location: str, lock: str = "") -> dict[str, Any]:
    """`location` names an image, or the file whose text is `lock`.

    GitHub opens an alert for every result, suppressed or not, so only what counts is one. Lacking data counts, since
    a run with no results is shown as clean.
    """
    counted = [(each, finding) for each, finding in audit.found if finding.severity == "error"]
    gaps = [gap for gap in audit.gaps if gap.severity == "error"]
    rules = {gap.rule: _rule(gap.rule, "Not audited in full", gap.fix) for gap in gaps}
    rules |= {each.id: _advisory_rule(each) for each, _ in counted}
    notes = [
        {"level": "note", "message": {"text": f"{each.name} {each.version} was not scanned: {each.reason}"}}
        for each in audit.not_scanned
    ]
    run = {
        "tool": {"driver": {"name": "torchkiln", "version": __version__, "rules": list(rules.values())}},
        # GitHub rejects the upload of a run that was not successful.
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": [
            *(_result(finding, each.package, location, _line_of(each, lock)) for each, finding in counted),
            *(_result(gap, gap.message.partition(":")[0], location, None) for gap in gaps),
        ],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _line_of(found: Vulnerability, lock: str) -> int | None:
    """That of the package's table, or of its key among the base's packages."""
    for name, version in found.installed.items():
        name, version = re.escape(name), re.escape(version)
        if match := re.search(rf'name = "{name}",?\s+version = "{version}"|^"?{name}"? = "{version}[" ]', lock, re.M):
            return lock.count("\n", 0, match.start()) + 1
    return None


def _result(finding: Finding, about: str, location: str, line: int | None) -> dict[str, Any]:
    identity = short_hash(finding.rule, about)
    place = {"artifactLocation": {"uri": quote(location)}, "region": {"startLine": line or 1}}
    return {
        "ruleId": finding.rule,
        "level": "error",
        "message": {"text": f"{finding.message}\n{finding.fix}".strip()},
        "locations": [{"physicalLocation": place}],
        # GitHub tells alerts apart by the second alone, which its action computes where there is a line to hash.
        "partialFingerprints": {"kiln/v1": identity, **({} if line else {"primaryLocationLineHash": identity})},
    }


def _rule(name: str, description: str, advice: str) -> dict[str, Any]:
    text = {"text": description}
    return {"id": name, "shortDescription": text, "fullDescription": text, "help": {"text": advice}}


def _advisory_rule(found: Vulnerability) -> dict[str, Any]:
    url = f"https://osv.dev/vulnerability/{quote(found.id)}"
    score = {"security-severity": _AS_SCORE[found.severity]} if found.severity in _AS_SCORE else {}
    rule = _rule(found.id, found.summary or found.id, f"See {url}")
    return rule | {"helpUri": url, "properties": {"tags": ["security"], **score}}
