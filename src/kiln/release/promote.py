"""`kiln promote`: move the verified alias, after testing here or by using an existing verified report."""

from dataclasses import dataclass, replace

from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats.reports import Report
from kiln.registry import cosign
from kiln.release import attestations, published, pull, push, resolve, tags
from kiln.release.published import Published
from kiln.release.push import Release
from kiln.selftest import report_store, runner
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
    site, name, kind = session.site, request.image, resolve.kind_of(request.image)
    if kind != "remote":
        engine = session.engine()
        if not (request.registry or site.settings.registry):
            return engine.require_image(name)
        local = engine.image(name)
        if kind != "tag" or (local and request.platform in (None, local.platform)):
            # The image that the user has looked at here, though its alias may since have moved on in the registry.
            local = engine.require_image(name)
            name = f"{local.names.repository}:{local.names.immutable(engine.config_digest(local))}"
    repository, version = resolve.in_registry(name, site, request.registry)
    image = published.require(repository, version, request.platform)
    published.require_own_tag(image, version)
    return image


def in_registry(session: Session, image: Published, options: runner.Options) -> Release:
    report = published.report_of(image)
    if report.verdict == "verified" and options.reuse:
        progress.say("self-test: this image has been verified already")
        return push.release(image, report, "promote")
    cosign.require_keys(session.site)
    engine = session.engine()
    local = pull.download(engine, replace(image, repository=image.repository.mirror()))
    report = _on_the_card(engine, local, options)
    push.attach(image, [attestations.of_report(report)])  # a failure too, so that nobody takes this candidate
    _require_verified(report)
    tags.apply(engine, local, report.verdict, "promote")
    return push.release(image, report, "promote")


def in_engine(engine: Engine, image: Image, options: runner.Options) -> tuple[Report, list[str]]:
    _ = image.names  # refuses an image that has no alias to move, before the self-test and not after
    report = report_store.find(engine.config_digest(image))
    if not (report and report.verdict == "verified" and options.reuse):
        report = _on_the_card(engine, image, options)
        _require_verified(report)
    return report, tags.apply(engine, image, report.verdict, "promote")


def _on_the_card(engine: Engine, image: Image, options: runner.Options) -> Report:
    return runner.run(engine, image, replace(options, require_device=True))


def _require_verified(report: Report) -> None:
    if report.verdict != "verified":
        message = f"the self-test here is {report.summary}, so the verified alias stays where it was"
        refusal = Finding(
            "error", "promote.unverified", message, f"The report is {report_store.path_of(report.image)}."
        )
        error = Refused.of([*report.findings, refusal])
        error.fields = {"verdict": report.verdict, "report": report.document, "tags": []}
        raise error
