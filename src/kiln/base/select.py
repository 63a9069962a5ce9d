"""Which base a stack gets: a registry's image by digest, a local image by id, or bootstrapped Debian."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from kiln.base import bootstrap as bootstrapping
from kiln.base import inspect, platform_pull
from kiln.base.platform_pull import Pulled
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import Base, Deb
from kiln.formats.names import CACHE_REPOSITORY
from kiln.formats.references import Reference
from kiln.stack.bootstrap import Bootstrap
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused, Unavailable


class BaseImage(NamedTuple):
    record: Base  # what was really used, for the manifest
    image: Image


def describe(stack: Stack, engine: Callable[[], Engine], *, refresh: bool = False) -> Base:
    """The base's entry for a new lock. A bootstrapped one is known without an engine."""
    bootstrap = stack.base.bootstrap
    if bootstrap and _bootstrap_asked():
        return _bootstrap_record(bootstrap)
    try:
        return _from_name(stack, engine(), refresh=refresh).record
    except Unavailable as error:
        if bootstrap is None:
            raise
        _announce_fallback(stack, error)
        return _bootstrap_record(bootstrap)


def obtain(
    stack: Stack, locked: Base, engine: Engine, *, exactly: bool, debs: Callable[[], Sequence[Deb]] = tuple
) -> BaseImage:
    """The locked base in the engine. Unless `exactly`, Debian's image and its bootstrap stand in for each other.

    `debs` gives the locked ones to bootstrap from.
    """
    bootstrap = stack.base.bootstrap
    if bootstrap is None or (exactly and locked.kind != "bootstrap"):
        return _as_locked(stack, locked, engine)
    as_locked = locked.kind == "bootstrap" and (exactly or bootstrapping.was_made(bootstrap, stack.platform, engine))
    if not (as_locked or _bootstrap_asked()):
        try:
            return _from_name(stack, engine) if locked.kind == "bootstrap" else _as_locked(stack, locked, engine)
        except Unavailable as error:
            _announce_fallback(stack, error)
    return BaseImage(_bootstrap_record(bootstrap), bootstrapping.make(bootstrap, stack.platform, engine, debs()))


def has_moved(stack: Stack, locked: Base, engine: Callable[[], Engine]) -> bool:
    """Whether a local base's name now means another image than the locked one."""
    if locked.kind != "local":
        return False
    image = engine().image(stack.base.image)
    return image is not None and engine().config_digest(image) != locked.digest


def local_name(engine: Engine, image: Image) -> str:
    """A name for FROM that no engine will look up in a registry, and that tells of no mirror."""
    name = f"{CACHE_REPOSITORY}/base:{image.id.removeprefix('sha256:')[:16]}"
    engine.tag(image.id, name)
    return name


def _bootstrap_asked() -> bool:
    value = os.environ.get("KILN_BASE", "").strip().lower()
    if value not in ("", "bootstrap"):
        raise BadInput("base.unknown", f"KILN_BASE cannot be `{value}`", "Set it to `bootstrap`, or unset it.")
    return value == "bootstrap"


def _bootstrap_record(bootstrap: Bootstrap) -> Base:
    return Base("bootstrap", bootstrap.glibc, suite=bootstrap.suite, python=bootstrap.python)


def _announce_fallback(stack: Stack, error: Unavailable) -> None:
    message = f"{error}\nDebian is bootstrapped from its archive in place of {stack.base.image}"
    progress.report(Finding("note", "base.fallback", message, "KILN_BASE=bootstrap goes there at once."))


def _from_name(stack: Stack, engine: Engine, *, refresh: bool = False) -> BaseImage:
    image = _present(engine, stack, stack.base.image, engine.site.mirrored(stack.base.image))
    digest = platform_pull.registry_digest(engine, image, stack.base.image) if image else None
    if image is None or (digest and (refresh or not platform_pull.is_only(engine, image, stack.platform))):
        image, digest = _pull_or_keep(stack, engine, stack.base.image, None if refresh else image)
    digest = Reference.parse(stack.base.image).digest or digest
    record = msgspec.structs.replace(
        inspect.read(engine, image, stack),
        kind="registry" if digest else "local",
        ref=stack.base.image,
        digest=digest or engine.config_digest(image),
    )
    return BaseImage(record, image)


def _as_locked(stack: Stack, locked: Base, engine: Engine) -> BaseImage:
    if locked.kind == "local":
        if image := _present(engine, stack, locked.digest or "", stack.base.image):
            return BaseImage(locked, image)
        raise Unavailable(
            "base.missing",
            f"the lock names the local image {stack.base.image} ({locked.digest}), which {engine} does not have",
            "Load or build it, or run `kiln lock --upgrade` to take it from a registry.",
        )
    if locked.digest is None:
        return _from_name(stack, engine)
    pinned = f"{Reference.parse(stack.base.image).name}@{locked.digest}"
    # An index's digest leads to one platform at most, so each has a tag.
    alias = f"{digest_alias(locked.digest)}-{stack.platform.arch}"
    if image := _present(engine, stack, alias):
        return BaseImage(locked, image)
    image = _present(engine, stack, pinned, engine.site.mirrored(pinned), digest_alias(locked.digest))
    if image is None or not platform_pull.is_only(engine, image, stack.platform):
        image = _pull_or_keep(stack, engine, pinned, image).image
    engine.tag(image.id, alias)
    return BaseImage(locked, image)


def _pull_or_keep(stack: Stack, engine: Engine, name: str, present: Image | None) -> Pulled:
    """What is present will do if no registry has it: it may have been built or loaded here."""
    try:
        return platform_pull.of(engine, name, stack.platform)
    except Unavailable:
        if present is None:
            raise
        return Pulled(present, platform_pull.registry_digest(engine, present, name))


def digest_alias(digest: str) -> str:
    """Engines forget a registry digest when an image is saved and loaded; this tag carries it along."""
    return f"{CACHE_REPOSITORY}/base:{digest.replace(':', '-')}"


def require_digest(stack: Stack, locked: Base) -> None:
    if locked.kind == "registry" and locked.digest is None:
        raise Refused("lock.base", f"the lock has no digest for {stack.base.image}", "Run `kiln lock --upgrade`.")


def _present(engine: Engine, stack: Stack, *names: str) -> Image | None:
    images = (engine.image(name) for name in dict.fromkeys(names))
    return next((image for image in images if image and image.platform == stack.platform), None)
