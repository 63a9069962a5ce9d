"""A vendor's data: images/<vendor>/vendor.toml, and the catalogue of stacks beside it."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from kiln.util import resources, toml
from kiln.util.errors import BadInput, nearest
from kiln.util.toml import Table

_NOT_STACKS = {"vendor", "rules", "devices"}


class Chip(Table):
    description: str
    aliases: list[str] = []
    base_word: str | None = None  # what {chip} stands for in `base`, if not the chip's name
    arch: str | None = None  # what the GPU compiler is told
    env: dict[str, str] = {}
    selftest: dict[str, str] = {}


class Vendor(Table):
    name: str
    title: str
    default_stack: str
    default_chip: str
    chips: dict[str, Chip]
    gpu_compiler: str | None = None  # the --gpu of ops/build.py
    indexes: dict[str, str] = {}  # logical index to its makers' address
    never_public: list[str] = []  # names that mean something else, or another build, on the public index
    sdk_apt: dict[str, list[str]] = {}  # by SDK release: its packages that the base image lacks
    torch_runtime: list[str] = []  # patterns of the packages that share torch's layer
    defaults: dict[str, Any] = {}  # a stack file from which all of the vendor's stacks descend

    @property
    def folder(self) -> Path:
        return resources.IMAGES / self.name

    def stacks(self) -> dict[str, Path]:
        """The vendor's stack files by name, the default first."""
        paths = sorted(self.folder.glob("*.toml"), key=lambda path: (path.stem != self.default_stack, path))
        return {path.stem: path for path in paths if path.stem not in _NOT_STACKS}

    def chip_named(self, word: str, where: str) -> str:
        for name, chip in self.chips.items():
            if word.strip().lower() in (name, *chip.aliases):
                return name
        raise BadInput("stack.chip", f"{where}: {self.name} has no chip `{word}`", nearest(word, self.chips))


def names() -> list[str]:
    return sorted(path.parent.name for path in resources.IMAGES.glob("*/vendor.toml"))


@cache
def load(name: str) -> Vendor:
    path = resources.IMAGES / name / "vendor.toml"
    return toml.convert({"name": name, **toml.read_toml(path)}, Vendor, path)


def shipped_stacks() -> dict[str, Path]:
    return {f"{name}/{stack}": path for name in names() for stack, path in load(name).stacks().items()}
