"""A vendor is a folder: vendor.toml and the stacks beside it, under images/ or a folder that kiln.toml names."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from kiln.site.config import Site
from kiln.util import resources, toml
from kiln.util.errors import BadInput, nearest
from kiln.util.toml import Table

WITHOUT_CARDS = "cpu"
_NOT_STACKS = {"vendor", "rules", "devices"}


class Chip(Table):
    description: str
    aliases: list[str] = []
    base_word: str | None = None  # what {chip} stands for in `base`, if not the chip's name
    arch: str | None = None  # what the GPU compiler is told
    env: dict[str, str] = {}
    selftest: dict[str, str] = {}


class ChipMark(Table):
    """A file in a wheel that says which one chip the wheel was built for."""

    file: str
    chips: dict[str, str]  # the text that stands for each


class Vendor(Table):
    name: str
    title: str
    default_stack: str
    default_chip: str
    chips: dict[str, Chip]
    stack_aliases: dict[str, str] = {}  # a name that all vendors share, with this one's stack
    gpu_compiler: str | None = None  # the --gpu of ops/build.py
    sdk_compiler: list[str] = []  # where an adopted base may have it, as names on PATH or paths
    indexes: dict[str, str] = {}  # logical index to its makers' URL
    never_public: list[str] = []  # names that mean something else, or another build, on the public index
    sdk_apt: dict[str, list[str]] = {}  # by SDK release: its packages that the base image lacks
    torch_runtime: list[str] = []  # patterns of the packages that share torch's layer
    undeclared: dict[str, list[str]] = {}  # by name==version: what that pin needs and its wheel does not require
    run_env: dict[str, str] = {}  # variables that no build step sees, so that root leaves nothing where they point
    caches: dict[str, str] = {}  # by variable, the folder of each cache that [warm] keeps
    chip_marks: dict[str, ChipMark] = {}  # by package
    defaults: dict[str, Any] = {}  # a stack file from which all of the vendor's stacks descend

    @property
    def folder(self) -> Path:
        return folders()[self.name]

    def stacks(self) -> dict[str, Path]:
        """The vendor's stack files by name, the default first."""
        paths = sorted(self.folder.glob("*.toml"), key=lambda path: (path.stem != self.default_stack, path))
        return {path.stem: path for path in paths if path.stem not in _NOT_STACKS}

    def stack_named(self, name: str) -> Path | None:
        return self.stacks().get(self.stack_aliases.get(name, name))

    def aliases_of(self, stack: str) -> list[str]:
        return [alias for alias, name in self.stack_aliases.items() if name == stack]

    def has_chip(self, word: str) -> bool:
        return any(word.strip().lower() in (name, *chip.aliases) for name, chip in self.chips.items())

    def chip_named(self, word: str, where: str) -> str:
        for name, chip in self.chips.items():
            if word.strip().lower() in (name, *chip.aliases):
                return name
        raise BadInput("stack.chip", f"{where}: {self.name} has no chip `{word}`", nearest(word, self.chips))


def folders() -> dict[str, Path]:
    site = Site.load()
    return _folders_under(tuple(map(site.local_path, site.settings.vendors)), site.file_name)


def names() -> list[str]:
    return list(folders())


def load(name: str) -> Vendor:
    return _read(name, folders()[name] / "vendor.toml")


def owner_of(stack_file: Path) -> str | None:
    """The vendor in whose folder this file lies."""
    return next((name for name, folder in folders().items() if folder == stack_file.parent), None)


@cache
def _folders_under(roots: tuple[Path, ...], site_file: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for root in dict.fromkeys((resources.IMAGES, *roots)):
        files = list(root.glob("*/vendor.toml"))
        if not files:
            message = f"{site_file}: `vendors` names {root}, which holds no VENDOR/vendor.toml"
            raise BadInput("site.vendors", message, "Name the folder that is above the vendor's own.")
        for folder in (file.parent for file in files):
            if folder.name in found or not re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", folder.name):
                message = f"{folder} cannot be a vendor: its name is taken, or is not one that an image can have"
                raise BadInput("site.vendors", message, "Rename it, in lower-case letters and digits.")
            found[folder.name] = folder.resolve()
    return {name: found[name] for name in sorted(found)}


@cache
def _read(name: str, path: Path) -> Vendor:
    vendor = toml.convert({**toml.read_toml(path), "name": name}, Vendor, path)
    vendor.chip_named(vendor.default_chip, f"{path}: `default_chip`")
    if not path.with_name(f"{vendor.default_stack}.toml").is_file():
        raise BadInput("site.vendors", f"{path}: there is no {vendor.default_stack}.toml beside it", "Add that stack.")
    return vendor


def all_stacks() -> dict[str, Path]:
    return {f"{name}/{stack}": path for name in names() for stack, path in load(name).stacks().items()}
