"""Pulling an image through the engine, with the user's own logins."""

from __future__ import annotations

import re

import docker.errors

from kiln.engine.client import Engine, Image, fix_for
from kiln.formats.references import Reference
from kiln.util import processes, progress
from kiln.util.errors import Unavailable
from kiln.util.platforms import Platform


def pull(engine: Engine, image: str, platform: Platform) -> Image:
    """Pull a base from where the site mirrors it."""
    site = engine.site
    fix = f'Name a mirror in {site.file_name}: [images] "{Reference.parse(image).registry}" = "host/path"; or log in.'
    return _pull(engine, Reference.parse(site.mirrored(image)), platform, "base.unreachable", fix)


def pull_exactly(engine: Engine, image: str, platform: Platform) -> Image:
    """Pull from the very registry that is named."""
    return _pull(engine, Reference.parse(image), platform, "registry.pull", "Run it again; whole layers are kept.")


def podman_transport(engine: Engine, registry: str) -> list[str]:
    site = engine.site
    return [
        *(["--tls-verify=false"] if site.is_insecure(registry) else []),
        *([f"--cert-dir={site.ca_bundle.parent}"] if site.settings.ca_bundle else []),
    ]


def transport_fix(engine: Engine, registry: str, cause: str) -> str | None:
    """Docker's daemon makes the connection itself, and does not read the site's settings."""
    file = engine.site.file_name
    if "certificate" in cause:
        if engine.podman:
            return f"Name the registry's authority with ca_bundle in {file}."
        return f"Docker's daemon reads a registry's authority from /etc/docker/certs.d/{registry}/ca.crt."
    if "HTTP response to HTTPS" in cause:
        where = f"insecure_registries in {file}" if engine.podman else "insecure-registries in Docker's daemon.json"
        return f"If plain HTTP is meant, add {registry} to {where}."
    if re.search("unauthorized|no basic auth credentials", cause):
        return f"Run `docker login {registry}` as a user who has access."
    return fix_for(cause) if "no space left" in cause else None


def _pull(engine: Engine, source: Reference, platform: Platform, rule: str, fix: str) -> Image:
    if source.digest:
        source = source._replace(tag=None)
    if engine.site.offline:
        raise Unavailable(rule, f"cannot pull {source}: it is not in the engine, and --offline was given", fix)
    with progress.step(f"pull {source}"):
        cause = (_with_podman if engine.podman else _with_docker)(engine, source, platform)
        if cause is None and (pulled := engine.image(str(source))):
            return pulled
        cause = cause or "the engine did not keep it"
        raise Unavailable(rule, f"cannot pull {source}: {cause}", transport_fix(engine, source.registry, cause) or fix)


def _with_docker(engine: Engine, source: Reference, platform: Platform) -> str | None:
    try:
        events = engine.api.pull(
            source.name, source.digest or source.tag, stream=True, decode=True, platform=platform.name
        )
        return next((str(event["error"]) for event in events if "error" in event), None)
    except docker.errors.APIError as error:
        return str(error.explanation)


def _with_podman(engine: Engine, source: Reference, platform: Platform) -> str | None:
    options = [f"--platform={platform}", *podman_transport(engine, source.registry)]
    result = processes.run([*engine.podman, "pull", "--quiet", *options, str(source)])
    return (result.stderr.strip().splitlines() or ["Podman failed"])[-1] if result.returncode else None
