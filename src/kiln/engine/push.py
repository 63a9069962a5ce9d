"""Pushing an image through the engine, which knows the layers that a registry has already."""

from __future__ import annotations

from contextlib import suppress

import docker.errors

from kiln.engine.client import Engine, Image
from kiln.engine.pull import podman_transport, transport_fix
from kiln.formats.references import Reference
from kiln.util import home, processes, progress
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash


def push(engine: Engine, image: Image, name: str) -> None:
    """Upload the image as `name`. It must have a tag of its own here, since `name` does not stay on it."""
    destination = Reference.parse(name)
    with progress.step(f"upload {name}"):
        cause = (_with_podman if engine.podman else _with_docker)(engine, image, destination)
        if cause is not None:
            fix = transport_fix(engine, destination.registry, cause) or "Run it again; uploaded layers are kept."
            raise Unavailable("registry.push", f"{engine} cannot push {name}: {cause}", fix)


def _with_docker(engine: Engine, image: Image, destination: Reference) -> str | None:
    with home.locked(f"push-{short_hash(str(destination))}"):
        engine.tag(image.id, str(destination))
        try:
            events = engine.api.push(destination.name, destination.tag, stream=True, decode=True)
            return next((str(event["error"]) for event in events if "error" in event), None)
        except docker.errors.APIError as error:
            return str(error.explanation)
        finally:
            with suppress(OSError):  # the SDK's errors, and those of an engine that has gone
                engine.api.remove_image(str(destination), noprune=True)


def _with_podman(engine: Engine, image: Image, destination: Reference) -> str | None:
    options = podman_transport(engine, destination.registry)
    result = processes.run([*engine.podman, "push", "--quiet", *options, image.id, f"docker://{destination}"])
    return (result.stderr.strip().splitlines() or ["Podman failed"])[-1] if result.returncode else None
