"""A stack, as a chain of stack files adds up. Its paths are absolute."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.formats.names import Names
from kiln.stack import direct_urls
from kiln.stack.answers import Answers
from kiln.stack.audit import Policy
from kiln.stack.bootstrap import Bootstrap
from kiln.stack.requirements import ParsedRequirements
from kiln.stack.rule_schema import Rule
from kiln.stack.schema import PUBLIC, Build, Ops, Selftest
from kiln.stack.service import Download, ImageConfig, Model, Serve, Step, Warm
from kiln.stack.vendor import Vendor
from kiln.util.files import short_hash
from kiln.util.platforms import Platform


@dataclass(frozen=True)
class Identity:
    name: str
    description: str
    tested: str
    lineage: list[Path]  # its parents' files, nearest first
    shipped: bool  # it lies in a vendor's folder


@dataclass(frozen=True)
class Hardware:
    """What else the stack supports, and how its vendor and chip were chosen."""

    chips: list[str]
    platforms: list[str]
    varies_by_chip: bool
    chip_origin: str  # in words
    vendor_overridden: bool  # by --vendor


@dataclass(frozen=True)
class BaseSystem:
    image: str
    adopt: bool
    bootstrap: Bootstrap | None
    sdk: str | None
    python: str
    apt: list[str]  # with `sdk_apt`
    build_apt: list[str]  # what only its builds get
    sdk_apt: list[str]  # the SDK's packages that its image lacks
    env_scripts: list[str]
    env: dict[str, str]  # set before anything is installed
    paths: dict[str, list[str]]


@dataclass(frozen=True)
class Dependencies:
    pins: dict[str, str]
    user_pins: list[str]  # those that no shipped stack has
    pin_index: dict[str, str]
    provides: dict[str, str]
    overlays: dict[str, str]
    requirements: dict[str, list[str]]  # by the layer that they go to
    parsed: ParsedRequirements
    constraints: list[str]
    overrides: list[str]
    exclude: list[str]
    wheels: list[str]
    projects: list[str]
    builds: dict[str, Build]
    patches: dict[str, list[str]]
    skip_bytecode: list[str]
    leave_out: list[str]
    strip: list[str]
    ops: Ops

    @property
    def lines(self) -> list[str]:
        return [line for layer in self.requirements.values() for line in layer]

    @property
    def left_out(self) -> list[str]:
        return [*self.exclude, *self.provides.values()]

    def index_of(self, pin: str) -> str:
        return self.pin_index.get(pin, PUBLIC)

    def hashes_of(self, name: str, version: str) -> frozenset[str]:
        """What its requirement files allow of this release. Empty if they allow any file."""
        return frozenset(
            sha256
            for requirement, sha256s in self.parsed.hashes
            if canonicalize_name(requirement.name) == name and requirement.specifier.contains(version, True)
            for sha256 in sha256s
        )

    def allows_file(self, name: str, version: str, sha256: str) -> bool:
        return sha256 in (self.hashes_of(name, version) or [sha256])

    def build_of(self, name: str) -> Build:
        return self.builds.get(name, Build())

    def inputs_of(self, source: str) -> dict[str, direct_urls.DirectUrl]:
        """What [build.NAME] declares, by folder."""
        found = {
            folder.rstrip("/"): direct_urls.parse(url, source) for folder, url in self.build_of(source).inputs.items()
        }
        return {folder: direct_url for folder, direct_url in found.items() if direct_url}


@dataclass(frozen=True)
class Service:
    image: ImageConfig
    env: dict[str, str]  # set last, so that changing it rebuilds nothing
    files: dict[str, str]  # a path in the image, with its source
    downloads: dict[str, Download]  # the same, for those given by URL
    ignore_file: str | None
    follow_links: list[str]
    models: dict[str, Model]
    steps: list[Step]
    serve: Serve | None
    warm: Warm | None

    @property
    def model_locations(self) -> dict[str, str]:
        return {name: model.location(name) for name, model in self.models.items()}


@dataclass(frozen=True)
class Checks:
    rules: list[Rule]
    selftest: Selftest
    tests: list[str]
    kernels: list[str]
    audit: Policy
    waive: dict[str, str]
    answers: Answers | None
    reference: str | None  # of the answers, in place of the file, while one is being recorded
    shipped_waivers: list[str]  # the keys that a user cannot remove


@dataclass(frozen=True)
class Stack:
    """A stack with its parents merged in, for one chip and one platform."""

    path: Path
    vendor: Vendor
    chip: str
    platform: Platform
    identity: Identity
    hardware: Hardware
    base: BaseSystem
    dependencies: Dependencies
    service: Service
    checks: Checks

    @property
    def slug(self) -> str:
        """The name as an image tag can hold it."""
        name = self.identity.name
        plain = re.sub(r"[^a-z0-9_.]+", "-", name.lower()).strip("-.")
        return plain if name.isascii() and 0 < len(plain) <= 64 else f"{plain[:55] or 'stack'}-{short_hash(name)[:8]}"

    @property
    def id(self) -> str:
        return f"{self.vendor.name}/{self.slug}"

    @property
    def names(self) -> Names:
        repository = self.service.image.repository
        return Names(self.vendor.name, self.slug, self.chip, repository and repository.removeprefix("localhost/"))

    @property
    def chip_facts(self) -> dict[str, Any]:
        return {"name": self.chip, **self.vendor.chips[self.chip].selftest}

    @property
    def undeclared(self) -> list[str]:
        """Like a wheel's own requirements, these are no input of the lock: one that was made without them stays."""
        pins = {} if self.base.adopt else self.dependencies.pins
        return [line for name, pin in pins.items() for line in self.vendor.undeclared.get(f"{name}=={pin}", [])]

    def asks_for(self, lines: Iterable[str]) -> list[Requirement]:
        """The requirements among these that hold for this image, with their names in the standard form."""
        markers, found = self.platform.markers(self.base.python), []
        for requirement in map(Requirement, lines):
            requirement.name = canonicalize_name(requirement.name)
            if requirement.marker is None or requirement.marker.evaluate(markers):
                found.append(requirement)
        return found
