"""The interface that Docker and Podman stand behind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import docker
import docker.errors
import requests
import urllib3

from kiln.engine.abilities import Abilities
from kiln.formats.names import Names
from kiln.formats.references import Reference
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
        """As Docker spells them. Its containerd store lists what was pulled by digest among them."""
        return [
            re.sub(r"^(localhost|docker\.io(/library)?)/", "", tag)
            for tag in self.details.get("RepoTags") or []
            if not re.search("@|<none>", tag)
        ]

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

    @property
    def names(self) -> Names:
        """Refuses an image that kiln did not build."""
        return Names.of_labels(self.labels, (self.tags or [self.id])[0])


@dataclass(frozen=True)
class BuildRequest:
    context: Path
    platform: Platform
    log: Path
    target: str | None = None
    tag: str | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, bytes] = field(default_factory=dict)
    network: bool = False
    use_cache: bool = True


class BuildCommand(NamedTuple):
    words: list[str]  # up to the options that all engines spell alike
    environment: dict[str, str]
    image_id: Callable[[], str]  # once it has succeeded


@dataclass
class Engine(ABC):
    """What every engine does through Docker's API. Subclasses fill in where they differ."""

    api: docker.APIClient
    address: str  # as DOCKER_HOST spells it
    site: Site
    client_command: list[str]  # what a user types to reach this engine's images

    kind: ClassVar[str]  # as KILN_ENGINE spells it
    oldest_builder: ClassVar[tuple[int, int]]

    @property
    @abstractmethod
    def identity(self) -> str:
        """The same from run to run."""

    @property
    @abstractmethod
    def abilities(self) -> Abilities: ...

    @property
    @abstractmethod
    def has_bridge(self) -> bool:
        """Whether containers can have a network of their own."""

    @abstractmethod
    def config_digest(self, image: Image) -> str:
        """What reports bind to. It is not always the image's id."""

    @abstractmethod
    def building(self, request: BuildRequest, scratch: Path) -> AbstractContextManager[BuildCommand]: ...

    @abstractmethod
    def pull(self, source: Reference, platform: Platform) -> str | None:
        """Returns the cause if it failed."""

    @abstractmethod
    def push(self, image: Image, destination: Reference) -> str | None:
        """Returns the cause if it failed."""

    @abstractmethod
    def trust_fixes(self, registry: str) -> tuple[str, str]:
        """How to make it accept a registry's CA, and plain HTTP."""

    @abstractmethod
    def prune_build_cache(self) -> None:
        """Free the build steps of kiln's that no image shares."""

    def whole_config(self, image: Image) -> dict[str, Any]:
        """With what the engine leaves out of its description of the image."""
        return image.config

    def container_defaults(self) -> dict[str, Any]:
        return {}

    def with_readable_mounts(self, host_config: Mapping[str, Any]) -> Mapping[str, Any]:
        return host_config

    def remove_container(self, name: str) -> None:
        self.api.remove_container(name, v=True, force=True)

    @cached_property
    def _version(self) -> dict[str, Any]:
        return dict(self.api.version())

    @property
    def version(self) -> str:
        return str(self._version["Version"])

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def platform(self) -> Platform:
        return platforms.parse(self._version["Arch"])

    @cached_property
    def info(self) -> dict[str, Any]:
        """The engine's description of its machine."""
        return dict(self.api.info())

    @property
    def has_local_socket(self) -> bool:
        return self.address.startswith("unix://")

    def answers(self) -> bool:
        with suppress(OSError):
            return bool(self.api.ping())
        return False

    def image(self, name: str) -> Image | None:
        """By tag or id, or by the config digest that a report or a lock names."""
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

    def tagged_images(self, wanted: Callable[[str], bool]) -> list[Image]:
        """The images that have a wanted tag."""
        listed = (Image(each["Id"], each) for each in self.api.images())
        return [image for each in listed if any(map(wanted, each.tags)) and (image := self.image(each.id))]

    def history(self, image: Image) -> list[tuple[str, int]]:
        """The command and size of each step, oldest first."""
        return [(step["CreatedBy"], step["Size"]) for step in reversed(self.api.history(image.id) or [])]

    def tag(self, image: str, name: str) -> None:
        repository, _, tag = name.rpartition(":")
        self.api.tag(image, repository, tag, force=True)

    def remove_image(self, name: str) -> None:
        with suppress(docker.errors.APIError):  # it is gone, or a container of the user's has it
            self.api.remove_image(name)

    def import_image(self, root: bytes, name: str) -> None:
        """Make an image of one layer from a tar."""
        self.api.import_image_from_data(root, *name.split(":"))

    def stopped_containers(self, label: str) -> list[str]:
        listed = self.api.containers(all=True, filters={"label": label})
        return [each["Id"] for each in listed if each["State"] != "running"]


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
        return "The disk is full. `kiln clean --store` frees what no tag needs."
    return "See the engine's log."


def emulator_fix(platform: object) -> str:
    return f"Use an engine on a {platform} machine (DOCKER_HOST), or register QEMU with binfmt_misc."
