"""Pulling an image through the engine, with the user's own logins."""

from __future__ import annotations

import docker.errors

from kiln import processes, progress
from kiln.engine.client import Engine, Image
from kiln.findings import Unavailable
from kiln.platforms import Platform
from kiln.site.references import Reference


def pull(engine: Engine, image: str, platform: Platform) -> Image:
    """Pull `image` from where the site mirrors it."""
    site = engine.site
    source = Reference.parse(site.mirrored(image))
    if source.digest:
        source = source._replace(tag=None)
    if site.offline:
        cause: str | None = "it is not in the engine, and --offline was given"
    else:
        with progress.step(f"pull {source}"):
            cause = (_with_podman if engine.podman else _with_docker)(engine, source, platform)
            if cause is None and (pulled := engine.image(str(source))):
                return pulled
            raise _failure(engine, image, source, cause or "the engine did not keep it")
    raise _failure(engine, image, source, cause or "")


def _failure(engine: Engine, image: str, source: Reference, cause: str) -> Unavailable:
    registry = Reference.parse(image).registry
    fix = f'Name a mirror in {engine.site.file_name}: [images] "{registry}" = "host/path"; or log in.'
    if "certificate" in cause:
        fix = (
            f"Name the registry's authority with ca_bundle in {engine.site.file_name}."
            if engine.podman
            else f"Docker's daemon reads a registry's authority from /etc/docker/certs.d/{source.registry}/ca.crt."
        )
    return Unavailable("base.unreachable", f"cannot pull {source}: {cause}", fix)


def _with_docker(engine: Engine, source: Reference, platform: Platform) -> str | None:
    try:
        events = engine.api.pull(
            source.name, source.digest or source.tag, stream=True, decode=True, platform=platform.name
        )
        return next((str(event["error"]) for event in events if "error" in event), None)
    except docker.errors.APIError as error:
        return str(error.explanation)


def _with_podman(engine: Engine, source: Reference, platform: Platform) -> str | None:
    command = [*engine.podman, "pull", "--quiet", f"--platform={platform}"]
    if engine.site.is_insecure(source.registry):
        command.append("--tls-verify=false")
    if engine.site.settings.ca_bundle:
        command.append(f"--cert-dir={engine.site.ca_bundle.parent}")
    result = processes.run([*command, str(source)])
    return (result.stderr.strip().splitlines() or ["Podman failed"])[-1] if result.returncode else None
