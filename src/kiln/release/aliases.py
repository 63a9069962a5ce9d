"""Moving an alias in a registry, one platform at a time.

What an alias holds depends only on its images: the one manifest, or an index of one for each platform. So a
promotion keeps the candidate's digest, and a rollback brings back the very digest that was there.

Registries cannot compare and swap, so a write may bury another machine's. Each machine therefore announces its
move in its platform's journal first, and stops only once it has seen the alias agree with every journal.
Whoever writes last looks last, and puts back what it buried.
"""

from datetime import datetime, timedelta, timezone

from kiln.registry import cosign, manifests
from kiln.registry.errors import Rejected
from kiln.registry.manifests import Descriptor, Manifest
from kiln.registry.oras import Repository
from kiln.release import published
from kiln.release.journal import Journal
from kiln.release.published import Published
from kiln.release.tags import Move
from kiln.util import home, platforms, progress
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash
from kiln.util.platforms import Platform

Members = dict[str, Descriptor]  # by architecture

_ATTEMPTS = 10
# An older move is over. Where the alias disagrees with it, somebody has withdrawn that image by hand.
_UNDER_WAY = timedelta(minutes=10)


def move(image: Published, alias: str, action: str) -> str:
    """Give the alias this image for its platform. Returns the digest that the alias then holds."""
    repository, digest = image.repository, image.manifest.digest
    name = repository.reference(alias)
    with home.mutex(f"alias-{short_hash(name)}", waiting_for=f"another kiln to move {alias}"):
        since = (datetime.now(timezone.utc) - _UNDER_WAY).strftime("%Y-%m-%dT%H:%M:%SZ")
        previous = _digest_for(image.platform, repository, repository.manifest(alias))
        Journal(repository, alias, image.platform).announce(Move.now(action, image.immutable_tag, digest, previous))
        settled = _settle(image, alias, since)
    if (holder := _digest_for(image.platform, repository, settled)) != digest:
        raise Unavailable(
            "alias.overtaken",
            f"another machine moved {name} for {image.platform} at the same moment, to {holder}",
            f"See `kiln promote --history {name}`, and run it again if this image should hold the alias.",
        )
    return settled.digest


def history(repository: Repository, alias: str, platform: Platform) -> list[Move]:
    """The alias's moves on one platform, oldest first."""
    return Journal(repository, alias, platform).made(_digest_for(platform, repository, repository.manifest(alias)))


def _settle(image: Published, alias: str, since: str) -> Manifest:
    """Write the alias until it holds every move that was announced since then."""
    repository = image.repository
    stored: dict[tuple[str, ...], Manifest] = {}
    for _ in range(_ATTEMPTS):
        current = repository.manifest(alias)
        members = {image.platform.arch: image.descriptor} | _members(repository, current)
        members |= _announced(repository, alias, since, members)
        entries = [members[arch] for arch in sorted(members)]
        digests = tuple(each["digest"] for each in entries)
        wanted = stored[digests] = stored.get(digests) or _store(image, entries, current)
        if wanted == current:
            return wanted
        # Signing takes a while. Looking again makes it rare that a node sees a platform missing, even briefly.
        if repository.manifest(alias) == current:
            repository.put_manifest(wanted, alias)
        else:
            progress.say(f"another machine moved {alias} meanwhile; merging")
    raise Unavailable("alias.busy", f"{repository.reference(alias)} keeps moving", "Run it again.")


def _announced(repository: Repository, alias: str, since: str, known: Members) -> Members:
    """The image that each platform's latest move names, where that is recent and not among the known."""
    found = {}
    for platform in platforms.PLATFORMS:
        for last in Journal(repository, alias, platform).written()[-1:]:
            is_news = last.time >= since and last.digest != known.get(platform.arch, {}).get("digest")
            if is_news and (image := published.find(repository, last.digest, platform)):
                found[platform.arch] = image.descriptor
    return found


def _members(repository: Repository, manifest: Manifest | None) -> Members:
    if manifest and manifest.is_index:
        return manifest.members
    image = published.of_manifest(repository, manifest) if manifest else None
    return {image.platform.arch: image.descriptor} if image else {}


def _digest_for(platform: Platform, repository: Repository, manifest: Manifest | None) -> str | None:
    return _members(repository, manifest).get(platform.arch, {}).get("digest")


def _store(image: Published, entries: list[Descriptor], current: Manifest | None) -> Manifest:
    """What an alias of these images is to hold, ready in the registry under its digest."""
    repository = image.repository
    if len(entries) == 1:
        return published.require(repository, entries[0]["digest"], None).manifest
    index, docker_list = (
        manifests.of_fields(form, manifests=entries) for form in (manifests.INDEX, manifests.DOCKER_LIST)
    )
    if current == docker_list:
        index = docker_list
    try:
        repository.put_manifest(index)
    except Rejected:  # Huawei's SWR takes no OCI index
        repository.put_manifest(index := docker_list)
    others = [each["digest"] for each in entries if each["digest"] != image.manifest.digest]
    cosign.sign_index(repository, index.digest, others)
    return index
