"""`kiln promote`: move the verified alias, after testing here or by using an existing verified report."""

from dataclasses import dataclass, replace

from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats.references import Reference
from kiln.formats.reports import Report
from kiln.registry import cosign
from kiln.registry.oras import Repository
from kiln.release import attestations, published, pull, push, resolve, tags
from kiln.release.published import Published
from kiln.release.push import Release
from kiln.selftest import report_store, runner
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused, Unavailable
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Request:
    image: str
    registry: str | None
    platform: Platform | None


def locate(session: Session, request: Request) -> Published | Image:
    """The image in its registry, or in the engine where it has not been pushed anywhere."""
    site, name, kind = session.site, request.image, resolve.kind_of(request.image)
    has_registry = bool(request.registry or site.settings.registry)
    local = resolve.own_image(name, session) if kind == "remote" else session.engine().image(name)
    if (kind == "remote" or (kind == "tag" and has_registry)) and not (
        local and request.platform in (None, local.platform)
    ):
        return _published(*resolve.in_registry(name, site, request.registry), request)
    # The image that the user has looked at here, though its alias may since have moved on in the registry.
    local = session.engine().require_image(name)
    names = local.names
    if not (has_registry or Reference.has_host(names.repository)):
        return local
    repository, tag = (
        resolve.repository_of(names, site, request.registry),
        names.immutable(session.engine().config_digest(local)),
    )
    try:
        return _published(repository, tag, request)
    except (BadInput, Unavailable) as error:
        if has_registry:
            raise
        progress.warn("promote.local", f"only this engine's alias moves: {error}", f"Then run `kiln push {name}`.")
        return local


def _published(repository: Repository, version: str, request: Request) -> Published:
    image = published.require(repository, version, request.platform)
    published.require_own_tag(image, version)
    return image


def in_registry(session: Session, image: Published, options: runner.Options) -> Release:
    report = published.report_of(image)
    if report.verdict == "verified" and options.reuse:
        progress.say("self-test: this image has been verified already")
        if session.has_engine and (local := session.engine().image(image.config_digest)):
            report_store.keep(report, imported=True)
            tags.apply(session.engine(), local, report.verdict, "promote")
        return push.release(image, report, "promote")
    cosign.require_keys(session.site)
    engine = session.engine()
    local = pull.download(engine, replace(image, repository=image.repository.mirror()))
    options = replace(options, published=report, replaces=published.report_of_verified(image))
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
    report = attestations.audited(engine, image, report)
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
