"""A stack, as a chain of stack files adds up."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.formats.names import Names
from kiln.stack import remotes
from kiln.stack.bootstrap import Bootstrap
from kiln.stack.requirements import Details
from kiln.stack.schema import PUBLIC, Settings
from kiln.stack.service import Model
from kiln.stack.vendor import Vendor
from kiln.util.files import short_hash
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Stack:
    """A stack with its parents merged in, for one chip and one platform."""

    path: Path
    lineage: list[Path]  # its parents' files, nearest first
    shipped: bool  # it lies in a vendor's folder
    name: str
    description: str
    tested: str
    vendor: Vendor
    moved: bool  # --vendor has put it on another vendor than it extends
    chip: str
    chip_origin: str  # how the chip was chosen, in words
    chips: list[str]
    varies_by_chip: bool
    platform: Platform
    platforms: list[str]
    base: str
    bootstrap: Bootstrap | None
    python: str
    pins: dict[str, str]
    user_pins: list[str]  # those that no shipped stack has
    pin_index: dict[str, str]
    provides: dict[str, str]
    overlays: dict[str, str]
    requirements: dict[str, list[str]]  # by the layer that they go to
    sdk_env: dict[str, str]  # set before anything is installed
    user_env: dict[str, str]  # set last, so that changing it rebuilds nothing
    files: dict[str, str]  # a path in the image, with its source
    models: dict[str, Model]
    details: Details  # of its requirements
    settings: Settings  # the rest, merged; paths are absolute

    @property
    def slug(self) -> str:
        """The name as an image tag can hold it."""
        plain = re.sub(r"[^a-z0-9_.]+", "-", self.name.lower()).strip("-.")
        if self.name.isascii() and 0 < len(plain) <= 64:
            return plain
        return f"{plain[:55] or 'stack'}-{short_hash(self.name)[:8]}"

    @property
    def id(self) -> str:
        return f"{self.vendor.name}/{self.slug}"

    @property
    def names(self) -> Names:
        repository = self.settings.image.repository
        return Names(self.vendor.name, self.slug, self.chip, repository and repository.removeprefix("localhost/"))

    def asks_for(self, lines: Iterable[str]) -> list[Requirement]:
        """The requirements among these that hold for this image, with their names in the standard form."""
        markers, found = self.platform.markers(self.python), []
        for requirement in map(Requirement, lines):
            requirement.name = canonicalize_name(requirement.name)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                found.append(requirement)
        return found

    def hashes_of(self, name: str, version: str) -> frozenset[str]:
        """What its requirement files allow of this release. Empty if they allow any file."""
        return frozenset().union(
            *(
                each.sha256s
                for each in self.details.hashes
                if canonicalize_name(each.requirement.name) == name
                and each.requirement.specifier.contains(version, True)
            )
        )

    def allows_file(self, name: str, version: str, sha256: str) -> bool:
        return sha256 in (self.hashes_of(name, version) or [sha256])

    def inputs_of(self, source: str) -> dict[str, remotes.Remote]:
        """What [build.NAME] declares, by folder."""
        declared = self.settings.build[source].inputs if source in self.settings.build else {}
        found = {folder.rstrip("/"): remotes.parse(url, source) for folder, url in declared.items()}
        return {folder: remote for folder, remote in found.items() if remote}

    @property
    def undeclared(self) -> list[str]:
        """Like a wheel's own requirements, these are no input of the lock: one that was made without them stays."""
        pins = {} if self.settings.adopt else self.pins
        return [line for name, pin in pins.items() for line in self.vendor.undeclared.get(f"{name}=={pin}", [])]

    def index_of(self, pin: str) -> str:
        return self.pin_index.get(pin, PUBLIC)

    @property
    def chip_facts(self) -> dict[str, Any]:
        return {"name": self.chip, **self.vendor.chips[self.chip].selftest}

    @property
    def sdk_apt(self) -> list[str]:
        """The SDK's packages that its image lacks, but for those of which the stack names a version itself."""
        packages = [] if self.settings.adopt else self.vendor.sdk_apt.get(self.settings.sdk or "", [])
        named = {package.partition("=")[0] for package in self.settings.apt}
        return [package for package in packages if package.partition("=")[0] not in named]

    @property
    def apt(self) -> list[str]:
        return [*self.settings.apt, *self.sdk_apt]
