"""Pulling one platform of a base that has several, beside the others.

Docker's classic store gives an index's digest to one platform only. Its containerd store gives all of them one id,
which then means the host's. A platform that cannot have the index is pulled by the digest of its own manifest.
"""

from typing import NamedTuple

from kiln.engine.base import Engine, Image
from kiln.engine.docker import Docker
from kiln.engine.transfer import pull
from kiln.formats.references import Reference
from kiln.registry.oras import Repository
from kiln.util.errors import Unavailable
from kiln.util.platforms import Platform

_DIGEST_TAKEN = "cannot overwrite digest"


class Pulled(NamedTuple):
    image: Image
    digest: str | None  # by which a registry knows it


def of(engine: Engine, name: str, platform: Platform) -> Pulled:
    try:
        image = pull(engine, name, platform)
    except Unavailable as error:
        if _DIGEST_TAKEN not in str(error).lower():
            raise
        return _by_own_digest(engine, name, platform, None)
    digest = registry_digest(engine, image, name)
    if digest and is_only(engine, image, platform):
        return Pulled(image, digest)
    return _by_own_digest(engine, name, platform, image)


def is_only(engine: Engine, image: Image, platform: Platform) -> bool:
    """Whether the image's id means this platform, and will after another platform's pull."""
    may_change = platform != engine.platform and isinstance(engine, Docker) and engine.may_be_index(image)
    return image.platform == platform and not may_change


def registry_digest(engine: Engine, image: Image, name: str) -> str | None:
    """Podman gives images that were built here a digest under localhost/ too, which no registry knows."""
    repositories = {Reference.parse(each).name for each in (name, engine.site.mirrored(name))}
    known = map(Reference.parse, image.details.get("RepoDigests") or [])
    return next((each.digest for each in known if each.name in repositories and each.registry != "localhost"), None)


def _by_own_digest(engine: Engine, name: str, platform: Platform, shared: Image | None) -> Pulled:
    # The engine first: it may reach the registry through a mirror or proxy that only it knows.
    listed = engine.platform_digest(shared, platform) if shared and isinstance(engine, Docker) else None
    digest = listed or _ask_registry(engine, name, platform)
    image = pull(engine, f"{Reference.parse(name).name}@{digest}", platform)
    if image.platform != platform:
        raise _lacking(name, platform)
    return Pulled(image, digest)


def _ask_registry(engine: Engine, name: str, platform: Platform) -> str:
    source = Reference.parse(engine.site.mirrored(name))
    manifest = Repository(source.name, engine.site).manifest(source.digest or source.tag or "")
    if manifest and not manifest.is_index:
        return manifest.digest
    if manifest and platform.arch in manifest.members:
        return str(manifest.members[platform.arch]["digest"])
    raise _lacking(name, platform)


def _lacking(name: str, platform: Platform) -> Unavailable:
    return Unavailable("base.platform", f"{name} has no image for {platform}", "Name another base or --platform.")
