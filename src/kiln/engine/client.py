"""An engine that answers, and what kiln asks of it about images."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import docker
import docker.errors
import requests
import urllib3

from kiln.engine import digests
from kiln.site.config import Site
from kiln.util import platforms, progress
from kiln.util.errors import BadInput, Unavailable
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Image:
    id: str
    details: dict[str, Any]  # the engine's own description

    @property
    def tags(self) -> list[str]:
        """Docker's containerd store lists what was pulled by digest among them."""
        return [tag.removeprefix("localhost/") for tag in self.details.get("RepoTags") or [] if "@" not in tag]

    @property
    def config(self) -> dict[str, Any]:
        return self.details.get("Config") or {}

    @property
    def labels(self) -> dict[str, str]:
        return self.config.get("Labels") or {}

    @property
    def env(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self.config.get("Env") or [])

    @property
    def layers(self) -> list[str]:
        return list(self.details["RootFS"].get("Layers") or [])

    @property
    def platform(self) -> Platform:
        return platforms.parse(self.details["Architecture"])


@dataclass
class Engine:
    kind: str  # docker, podman or embedded, as KILN_ENGINE spells it
    api: docker.APIClient
    address: str  # as DOCKER_HOST spells it
    site: Site
    podman: list[str] = field(default_factory=list)  # the command line client; empty for Docker

    @cached_property
    def version(self) -> str:
        return str(self.api.version()["Version"])

    def __str__(self) -> str:
        title = {"docker": "Docker", "podman": "Podman", "embedded": "kiln's embedded Podman"}[self.kind]
        return f"{title} {self.version}" + (f" at {self.address}" if self.kind == "docker" else "")

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def identity(self) -> str:
        """The same from run to run, which a Podman socket is not."""
        return " ".join(self.podman) or self.address

    @property
    def client_command(self) -> list[str]:
        """What a user types to reach this engine's images."""
        return self.podman or ["docker"]

    def image(self, name: str) -> Image | None:
        """By tag or id, or by the config digest that a report or a lock names."""
        found = self._inspect(name)
        if found is None and name.startswith("sha256:"):
            return next(filter(None, map(self._inspect, digests.ids_with(name))), None)
        return found

    def _inspect(self, name: str) -> Image | None:
        try:
            details = self.api.inspect_image(name)
        except docker.errors.APIError as error:
            if error.is_client_error() or "reference" in str(error.explanation):
                return None
            raise
        return Image(details["Id"], details)

    def require_image(self, name: str) -> Image:
        if found := self.image(name):
            return found
        raise BadInput(
            "image.unknown",
            f"{self} has no image {name}",
            "Build or pull it first, or choose the engine that has it with KILN_ENGINE.",
        )

    def tag(self, image: str, name: str) -> None:
        repository, _, tag = name.rpartition(":")
        self.api.tag(image, repository, tag, force=True)

    def config_digest(self, image: Image) -> str:
        """What reports bind to. Docker's containerd store calls a manifest's digest the id instead."""
        # Before Docker 28 that store shows only by having no graph driver's data.
        if self.podman or ((image.details.get("GraphDriver") or {}).get("Data") and "Descriptor" not in image.details):
            return image.id
        if digest := digests.of(image.id, self.api):
            return digest
        raise Unavailable("engine.failed", f"{self} exported {image.id} without a manifest", "Check its log.")


@contextmanager
def explaining_failures(engine: Engine) -> Iterator[None]:
    """Turn an engine that dies or objects part-way into a finding."""
    title = str(engine)
    try:
        yield
    except docker.errors.APIError as error:
        cause = progress.redact(str(error.explanation or error))
        raise Unavailable("engine.failed", f"{title} failed: {cause}", fix_for(cause)) from error
    except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError) as error:
        raise stopped_answering(title) from error


def stopped_answering(title: str) -> Unavailable:
    return Unavailable(
        "engine.lost", f"{title} stopped answering", "Start it again and rerun; finished steps are kept."
    )


def fix_for(cause: str) -> str:
    if "no space left" in cause.lower():
        return "The disk is full. `kiln clean` frees what no tag needs."
    return "See the engine's log."


def emulator_fix(platform: object) -> str:
    return f"Use an engine on a {platform} machine (DOCKER_HOST), or register QEMU with binfmt_misc."
