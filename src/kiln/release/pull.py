"""`kiln pull`: choosing the prebuilt image that fits a host, and checking its report before it is downloaded."""

import re
from dataclasses import dataclass, field

from kiln.engine import digests
from kiln.engine.base import Engine, Image
from kiln.engine.transfer import pull_exactly
from kiln.formats import verdicts
from kiln.formats.names import Names
from kiln.formats.reports import Report, Verdict
from kiln.host import fit, probe
from kiln.host.probe import Host
from kiln.registry.oras import Repository
from kiln.release import published, resolve, tags
from kiln.release.published import Published
from kiln.selftest import report_store
from kiln.stack import vendor as vendors
from kiln.stack.load import load
from kiln.util import platforms, progress
from kiln.util.errors import Finding, Refused, Unavailable
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class PullFilter:
    chip: str | None = None
    platform: Platform | None = None
    candidate: bool = False  # whether one will do
    vendor: str | None = None


@dataclass(frozen=True)
class RemoteImage:
    image: Published
    report: Report
    via: Verdict | None  # the verdict whose alias led to it
    findings: list[Finding] = field(default_factory=list)


def by_stack(engine: Engine, registry: str | None, spec: str | None, asked: PullFilter) -> RemoteImage:
    """The first stack that fits, verified ones before any candidate."""
    host = probe.of_engine(engine)
    platform = asked.platform or platforms.parse(host.platform)
    stacks = _stacks(host, spec or asked.vendor or next(iter(host.vendors()), vendors.WITHOUT_CARDS), asked)
    repository = resolve.repository_of(stacks[0], engine.site, registry).mirror()
    present = repository.tags()
    misfits: list[Finding] = []
    for verdict in ("verified", "candidate"):
        for alias in (names.alias(verdict) for names in stacks):
            image = published.find(repository, alias, platform) if alias in present else None
            if image is None:
                continue
            published.require_own_tag(image, alias)
            fitness = _fitness(host, image, asked)
            if fitness.verdict != "refused":
                return _examined(image, alias, asked, fitness)
            progress.say(f"{alias} does not fit this host")
            misfits += [
                Finding(each.severity, each.rule, f"{alias}: {each.message}", each.fix) for each in fitness.findings
            ]
    raise Refused.of(misfits) if misfits else _not_published(repository, present, stacks[0], platform)


def by_reference(engine: Engine, repository: Repository, tag: str, asked: PullFilter) -> RemoteImage:
    host = probe.of_engine(engine)
    image = published.require(repository, tag, asked.platform or platforms.parse(host.platform))
    published.require_own_tag(image, tag)
    fitness = _fitness(host, image, asked)
    if fitness.verdict == "refused":
        raise Refused.of(fitness.findings)
    return _examined(image, tag, asked, fitness)


def take(engine: Engine, choice: RemoteImage) -> tuple[Image, list[str]]:
    """The image in the engine with its report, and the tags that it has earned there."""
    image = download(engine, choice.image)
    report_store.keep(choice.report, imported=True)
    # Through the candidate alias, even a verified image moves only that alias.
    return image, tags.apply(engine, image, choice.via or choice.report.verdict, "pull", alias=bool(choice.via))


def download(engine: Engine, wanted: Published) -> Image:
    """By digest, so that what arrives is what was examined."""
    image = engine.image(wanted.config_digest) or pull_exactly(engine, wanted.reference, wanted.platform)
    if image.id == wanted.manifest.digest:
        digests.remember(image.id, wanted.config_digest)
    if engine.config_digest(image) != wanted.config_digest:
        raise Refused("evidence.mismatch", f"{engine} pulled another image for {wanted.reference}", "See its log.")
    return image


def _stacks(host: Host, spec: str, asked: PullFilter) -> list[Names]:
    """What would do, best first. A site's own stack is pulled by name, with no need of its file."""
    vendor_name, _, name = spec.strip().lower().rstrip("/").partition("/")
    if vendor_name in vendors.names() and not name.endswith(".toml"):
        vendor = vendors.load(vendor_name)
        if name and name not in vendor.stacks():
            chip = vendor.chip_named(asked.chip, "--chip") if asked.chip else None
            return [Names(vendor_name, name, chip or host.chip(vendor_name) or vendor.default_chip)]
        specs = [f"{vendor_name}/{each}" for each in ([name] if name else vendor.stacks())]
    else:
        specs = [spec]
    first, *others = (
        load(each, on_vendor=asked.vendor, chip=asked.chip, host_chip=lambda vendor: host.chip(vendor.name))
        for each in specs
    )
    progress.say(f"stack: {first.id} for {first.chip} ({first.hardware.chip_origin})")
    # For a driver that the default is too new for, another stack may do; a server is no stand-in for plain torch.
    alike = [each for each in others if bool(each.service.serve) == bool(first.service.serve)]
    return [each.names._replace(chip=first.chip) for each in (first, *alike)]


def _fitness(host: Host, image: Published, asked: PullFilter) -> fit.Fit:
    """An image may be meant for another machine: one with a card, or with the chip or platform that was asked for."""
    meant = {"host.no-card", *(["image.chip"] if asked.chip else []), *(["image.platform"] if asked.platform else [])}
    findings = fit.assess(host, fit.Needs.of_labels(image.labels, image.platform)).findings
    if elsewhere := next((each for each in findings if each.rule in meant), None):
        return fit.Fit([Finding("warning", elsewhere.rule, f"it cannot run here: {elsewhere.message}")])
    return fit.Fit(findings)


def _examined(image: Published, tag: str, asked: PullFilter, fitness: fit.Fit) -> RemoteImage:
    report = published.report_of(image)
    name = image.repository.reference(tag)
    alias = next((verdict for verdict in verdicts.PASSING if tag == image.names.alias(verdict)), None)
    if report.verdict == "failed":
        raise published.failed_on_a_card(image)
    if report.verdict == "candidate" and alias == "verified":
        raise Refused(
            "evidence.mismatch",
            f"{name} claims `verified`, and its evidence shows only a candidate",
            "Something other than kiln moved that tag. Promote an image on a host that has the card.",
        )
    if report.verdict == "candidate" and not asked.candidate:
        raise Refused(
            "pull.candidate",
            f"{name} is a candidate: its device tier has not run",
            f"Take it with --candidate, or verify it on a host that has the card: kiln promote {name}",
        )
    return RemoteImage(image, report, alias, fitness.findings)


def _not_published(repository: Repository, present: list[str], names: Names, platform: Platform) -> Unavailable:
    aliases = [tag for tag in present if not re.search(r"^_|^sha256-|-[0-9a-f]{12}$", tag)]
    return Unavailable(
        "pull.none",
        f"{repository} has no {names.alias('verified')} for {platform}; it has: {', '.join(aliases) or 'nothing'}",
        f"Name one of those as {names.vendor}/NAME with --chip, or build and push this one.",
    )
