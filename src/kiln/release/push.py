"""From a tested image in the engine to an alias in a registry. The alias moves last, so a kill leaves it whole."""

from dataclasses import dataclass

from kiln.engine.base import Engine, Image
from kiln.engine.transfer import push
from kiln.formats.reports import Report
from kiln.registry import cosign
from kiln.registry.errors import Denied, Rejected
from kiln.registry.manifests import Artifact
from kiln.registry.oras import Repository
from kiln.release import aliases, attestations, contents, published, resolve, tags, zstd
from kiln.release.published import Published
from kiln.util import progress
from kiln.util.errors import Refused


@dataclass(frozen=True)
class Release:
    image: Published
    report: Report
    alias: str
    alias_digest: str  # the image's own, or that of an index with other platforms

    @property
    def tags(self) -> list[str]:
        return [self.image.repository.reference(tag) for tag in (self.image.immutable_tag, self.alias)]


def publish(engine: Engine, name: str, registry: str | None = None, *, with_zstd: bool = False) -> Release:
    image = engine.require_image(name)
    names = image.names
    repository = resolve.repository_of(names, engine.site, registry)
    report = attestations.passing_report(engine, image, name)
    cosign.require_keys(engine.site)
    held = contents.read(engine, image)
    tags.apply(engine, image, report.verdict, "push", alias=False)

    uploaded = upload(engine, image, repository, names.immutable(held.digest), with_zstd=with_zstd)
    documents = attestations.of_contents(held, report, repository.name, uploaded.manifest.digest)
    attach(uploaded, [*documents, attestations.of_report(report)])
    _require_no_loss(uploaded, report)
    return release(uploaded, report, "push")


def _require_no_loss(image: Published, report: Report) -> None:
    """The machine that tested it may never have seen the image that it replaces in the registry."""
    lacking = set(report.capabilities.missing) - set(report.capabilities.accepted)
    replaced = published.report_of_verified(image) if lacking and report.verdict == "verified" else None
    if replaced and (lost := sorted(lacking & set(replaced.passed_on_device))):
        tag = image.repository.reference(image.immutable_tag)
        raise Refused(
            "push.capability-lost",
            f"{tag} is pushed, but the alias stays on an image that has capabilities which it lacks: {', '.join(lost)}",
            f"Set each to false under [selftest.capabilities], or move the alias anyway with `kiln promote {tag}`.",
        )


def upload(engine: Engine, image: Image, repository: Repository, tag: str, *, with_zstd: bool = False) -> Published:
    """Put the image under a tag that never moves. One that is there stays, however another engine packed it."""
    uploaded = published.find_before_push(repository, tag, None)
    if uploaded is None:
        if not (with_zstd and _push_with_zstd(engine, image, repository, tag)):
            push(engine, image, repository.reference(tag))
        uploaded = published.require(repository, tag, image.platform)
    if uploaded.config_digest != engine.config_digest(image):
        raise Refused(
            "push.tag-taken",
            f"{repository.reference(tag)} holds another image ({uploaded.config_digest}), and that tag never moves",
            "Find out what put it there, and delete the tag.",
        )
    return uploaded


def _push_with_zstd(engine: Engine, image: Image, repository: Repository, tag: str) -> bool:
    try:
        zstd.push(engine, image, repository, tag)
    except (Rejected, Denied) as error:  # if access is really lacking, the engine's push says so
        progress.warn("push.gzip", f"the layers go as gzip, since the registry did not take zstd: {error}")
        return False
    return True


def attach(image: Published, artifacts: list[Artifact]) -> None:
    """Each document is signed too, or whoever can write to the registry could add a verdict to a signed image."""
    with progress.step("attach the evidence"):
        attached = [image.repository.attach(artifact, image.manifest.digest) for artifact in artifacts]
        cosign.sign(image.repository, image.manifest.digest, attached)


def release(image: Published, report: Report, action: str) -> Release:
    """Move the alias that the report earns, once the registry shows a node what it needs to see."""
    if published.report_of(image).verdict == "failed":
        raise published.failed_on_a_card(image)
    alias = image.names.alias(report.verdict)
    return Release(image, report, alias, aliases.move(image, alias, action))
