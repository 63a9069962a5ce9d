"""Giving an image the verified alias, with no rebuild: after a run on this host's card, or on an earlier one's word."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from kiln.engine.client import Engine, Image
from kiln.engine.session import Session
from kiln.formats import reports
from kiln.formats.references import Reference
from kiln.formats.reports import Report
from kiln.registry import cosign
from kiln.registry.oras import Repository, is_remote, prefix
from kiln.release import attestations, published, pull, push, tags
from kiln.release.published import Published
from kiln.release.push import Release
from kiln.selftest import runner as gate
from kiln.util import progress
from kiln.util.errors import Finding, Refused
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Request:
    image: str
    registry: str | None
    platform: Platform | None


def locate(session: Session, request: Request) -> Published | Image:
    """The image in its registry, or in the engine where the site has no registry."""
    site = session.site
    if is_remote(request.image):
        reference = Reference.parse(request.image)
        return _in_registry(Repository(reference.name, site), reference.digest or reference.tag or "", request)
    engine = session.engine()
    if not (request.registry or site.settings.registry):
        return engine.require_image(request.image)
    root = prefix(site, request.registry)
    local = engine.image(request.image)
    ours = re.fullmatch(rf"{tags.NAMESPACE}/(?P<vendor>[a-z0-9][a-z0-9_-]*):(?P<tag>\w[\w.-]*)", request.image)
    if ours and not (local and request.platform in (None, local.platform)):
        return _in_registry(Repository(f"{root}/{ours['vendor']}", site), ours["tag"], request)
    # The image that the user has looked at here, though its alias may since have moved on in the registry.
    local = engine.require_image(request.image)
    names = tags.Names.of(local)
    return _in_registry(
        Repository(f"{root}/{names.vendor}", site), names.immutable(engine.config_digest(local)), request
    )


def in_registry(session: Session, image: Published, options: gate.Options) -> Release:
    report = published.report_of(image)
    if report["verdict"] == "verified" and options.reuse:
        progress.say("self-test: this image has been verified already")
        return push.release(image, report, "promote")
    cosign.require_keys(session.site)
    engine = session.engine()
    local = pull.download(engine, replace(image, repository=image.repository.mirror()))
    report = _on_the_card(engine, local, options)
    push.attach(image, [attestations.of_report(report)])  # a failure too, so that nobody takes this candidate
    _require_verified(report)
    tags.apply(engine, local, report, "promote")
    return push.release(image, report, "promote")


def in_engine(engine: Engine, image: Image, options: gate.Options) -> tuple[Report, list[str]]:
    tags.Names.of(image)  # refuses an image that has no alias to move, before the self-test and not after
    report = reports.stored(engine.config_digest(image))
    if not (report and report["verdict"] == "verified" and options.reuse):
        report = _on_the_card(engine, image, options)
        _require_verified(report)
    return report, tags.apply(engine, image, report, "promote")


def _in_registry(repository: Repository, tag: str, request: Request) -> Published:
    image = published.require(repository, tag, request.platform)
    published.require_own_tag(image, tag)
    return image


def _on_the_card(engine: Engine, image: Image, options: gate.Options) -> Report:
    return gate.judge(engine, image, replace(options, require_device=True))


def _require_verified(report: Report) -> None:
    if report["verdict"] != "verified":
        message = f"the self-test here is {reports.summary(report)}, so the verified alias stays where it was"
        refusal = Finding("error", "promote.unverified", message, f"The report is {reports.path_of(report['image'])}.")
        error = Refused.of([*reports.findings(report), refusal])
        error.fields = {"verdict": report["verdict"], "report": report, "tags": []}
        raise error
