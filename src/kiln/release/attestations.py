"""The documents that travel with an image, and the rule that it travels only with a passing report."""

import json
from typing import Any

from kiln.audit import gate
from kiln.engine.base import Engine, Image
from kiln.formats import lockfile, verdicts
from kiln.formats.reports import Report
from kiln.registry.manifests import Artifact
from kiln.release import provenance, sbom
from kiln.release.contents import Contents
from kiln.selftest import report_store
from kiln.util.errors import Refused

REPORT = "application/vnd.torchkiln.report.v1+json"
LOCK = "application/vnd.torchkiln.lock.v1+toml"


def passing_report(engine: Engine, image: Image, name: str) -> Report:
    report = report_store.find(engine.config_digest(image))
    if report is None:
        raise Refused("evidence.missing", f"{name} has no self-test report here", f"Run `kiln test {name}`.")
    if report.verdict not in verdicts.PASSING:
        raise Refused(
            "evidence.failed",
            f"the latest self-test of {name} is {report.summary}",
            f"Fix what `kiln test {name}` shows, and build again.",
        )
    return audited(engine, image, report)


def audited(engine: Engine, image: Image, report: Report) -> Report:
    """The report of a kiln that did not audit when it tested says nothing of the stack's policy."""
    audit = None if gate.is_passed(report) else gate.run(engine, image)
    gate.require_not_failed(audit)
    return gate.added_to(report, audit)


def of_report(report: Report) -> Artifact:
    return Artifact(REPORT, "report.json", report.encode())


def of_contents(contents: Contents, report: Report, name: str, digest: str) -> list[Artifact]:
    """Lock, SBOM and provenance. `name` and `digest` are what the image goes by where they are kept."""
    return [
        Artifact(LOCK, "stack.lock", lockfile.dumps(lockfile.Lock(lockfile.FORMAT, [contents.target])).encode()),
        Artifact(sbom.MEDIA_TYPE, "sbom.cdx.json", _json(contents.sbom())),
        Artifact(
            provenance.MEDIA_TYPE, "provenance.json", _json(provenance.statement(contents, report.source, name, digest))
        ),
    ]


def _json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=1).encode() + b"\n"
