"""Pulling and pushing through the engine, which has the user's logins and knows which layers a registry has."""

import re

from kiln.engine.base import Engine, Image, fix_for
from kiln.formats.references import Reference
from kiln.site import logins
from kiln.util import progress
from kiln.util.errors import Unavailable
from kiln.util.platforms import Platform

_DENIAL = re.compile(
    r"(un|not )authorized|forbidden|(?<!permission )denied|no basic auth|authentication required", re.I
)


def pull(engine: Engine, image: str, platform: Platform) -> Image:
    """Pull a base from where the site mirrors it."""
    site = engine.site
    fix = f'Name a mirror in {site.file_name}: [images] "{Reference.parse(image).registry}" = "host/path"; or log in.'
    return _pull(engine, Reference.parse(site.mirrored(image)), platform, "base.unreachable", fix)


def pull_exactly(engine: Engine, image: str, platform: Platform) -> Image:
    """Pull from the very registry that is named."""
    return _pull(engine, Reference.parse(image), platform, "registry.pull", "Run it again; whole layers are kept.")


def push(engine: Engine, image: Image, name: str) -> None:
    """Upload the image as `name`. It must have a tag of its own here, since `name` does not stay on it."""
    destination = Reference.parse(name)
    with progress.step(f"upload {name}"):
        if cause := engine.push(image, destination):
            fix = _fix(engine, destination.registry, cause) or "Run it again; uploaded layers are kept."
            rule = "registry.denied" if _DENIAL.search(cause) else "registry.push"
            rule = "registry.credentials" if logins.helper_fix(cause) else rule
            raise Unavailable(rule, f"{engine} cannot push {name}: {cause}", fix)


def _pull(engine: Engine, source: Reference, platform: Platform, rule: str, fix: str) -> Image:
    if source.digest:
        source = source._replace(tag=None)
    if engine.site.offline:
        raise Unavailable(rule, f"cannot pull {source}: it is not in the engine, and --offline was given", fix)
    with progress.step(f"pull {source}"):
        cause = engine.pull(source, platform)
        if cause is None and (pulled := engine.image(str(source))):
            return pulled
        cause = cause or "the engine did not keep it"
        raise Unavailable(rule, f"cannot pull {source}: {cause}", _fix(engine, source.registry, cause) or fix)


def _fix(engine: Engine, registry: str, cause: str) -> str | None:
    for_certificate, for_http = engine.trust_fixes(registry)
    if fix := logins.helper_fix(cause):
        return fix
    if "certificate" in cause:
        return for_certificate
    if "HTTP response to HTTPS" in cause:
        return for_http
    if "invalid tar header" in cause and engine.kind == "docker" and engine.release < (23,):
        return "Its layers may be zstd, which takes Docker 23. Upgrade, or set KILN_ENGINE=embedded."
    if _DENIAL.search(cause):
        return f"Run `docker login {registry}` as a user who has access."
    return fix_for(cause) if "no space left" in cause else None
