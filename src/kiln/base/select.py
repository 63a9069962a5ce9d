"""Which base a stack gets: a registry's image by digest, a local image by id, or bootstrapped Debian."""

import os
from collections.abc import Sequence

import msgspec

from kiln.base import bootstrap, inspect, platform_pull
from kiln.base.platform_pull import Pulled
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Deb
from kiln.formats.names import CACHE_REPOSITORY
from kiln.formats.references import Reference
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Unavailable


def describe(stack: Stack, session: Session, *, refresh: bool = False) -> Base:
    """The base's entry for a new lock. A bootstrapped one is known without an engine."""
    if not (stack.base.bootstrap and is_bootstrap_asked()):
        try:
            return _from_name(stack, session.engine(), refresh=refresh)
        except Unavailable as error:
            if stack.base.bootstrap is None:
                raise
            message = f"{error}\nDebian is bootstrapped from its archive in place of {stack.base.image}"
            progress.report(Finding("note", "base.fallback", message, "KILN_BASE=bootstrap goes there at once."))
    debian = stack.base.bootstrap
    return Base("bootstrap", debian.glibc, suite=debian.suite, python=debian.python)


def obtain(stack: Stack, locked: Base, engine: Engine, debs: Sequence[Deb] = ()) -> Image:
    """The very base that a lock names. `debs` are those of a bootstrapped one."""
    if locked.kind == "bootstrap":
        return bootstrap.make(locked.suite or "", stack.platform, engine, debs)
    if locked.kind == "local":
        if image := _present(engine, stack, locked.digest or "", stack.base.image):
            return image
        raise Unavailable(
            "base.missing",
            f"the lock names the local image {stack.base.image} ({locked.digest}), which {engine} does not have",
            "Load or build it, or run `kiln lock --upgrade` to take it from a registry.",
        )
    try:
        return _by_digest(stack, locked.digest or "", engine)
    except Unavailable as error:
        if stack.base.bootstrap:
            fix = "To lock Debian from its archive in its place, run `KILN_BASE=bootstrap kiln lock STACK`."
            error.findings.append(Finding("note", "base.locked", f"the lock names {stack.base.image}", fix))
        raise


def is_other(stack: Stack, locked: Base, session: Session) -> bool:
    """Whether the stack's base means another image here than the locked one."""
    if locked.kind == "local" and (image := session.engine().image(stack.base.image)):
        return session.engine().config_digest(image) != locked.digest
    return locked.kind == "registry" and locked.digest is None


def local_name(engine: Engine, image: Image) -> str:
    """A name for FROM that no engine will look up in a registry, and that tells of no mirror."""
    name = f"{CACHE_REPOSITORY}/base:{image.id.removeprefix('sha256:')[:16]}"
    engine.tag(image.id, name)
    return name


def is_bootstrap_asked() -> bool:
    value = os.environ.get("KILN_BASE", "").strip().lower()
    if value not in ("", "bootstrap"):
        raise BadInput("base.unknown", f"KILN_BASE cannot be `{value}`", "Set it to `bootstrap`, or unset it.")
    return value == "bootstrap"


def _from_name(stack: Stack, engine: Engine, *, refresh: bool) -> Base:
    image = _present(engine, stack, stack.base.image, engine.site.mirrored(stack.base.image))
    digest = platform_pull.registry_digest(engine, image, stack.base.image) if image else None
    if image is None or (digest and (refresh or not platform_pull.is_only(engine, image, stack.platform))):
        image, digest = _pull_or_keep(stack, engine, stack.base.image, None if refresh else image)
    digest = Reference.parse(stack.base.image).digest or digest
    return msgspec.structs.replace(
        inspect.read(engine, image, stack),
        kind="registry" if digest else "local",
        ref=stack.base.image,
        digest=digest or engine.config_digest(image),
    )


def _by_digest(stack: Stack, digest: str, engine: Engine) -> Image:
    pinned = f"{Reference.parse(stack.base.image).name}@{digest}"
    # An index's digest leads to one platform at most, so each has a tag.
    alias = f"{digest_alias(digest)}-{stack.platform.arch}"
    if image := _present(engine, stack, alias):
        return image
    image = _present(engine, stack, pinned, engine.site.mirrored(pinned), digest_alias(digest))
    if image is None or not platform_pull.is_only(engine, image, stack.platform):
        image = _pull_or_keep(stack, engine, pinned, image).image
    engine.tag(image.id, alias)
    return image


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


def _present(engine: Engine, stack: Stack, *names: str) -> Image | None:
    images = (engine.image(name) for name in dict.fromkeys(names))
    return next((image for image in images if image and image.platform == stack.platform), None)
