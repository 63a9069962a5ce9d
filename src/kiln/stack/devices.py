"""The keys of a vendor's devices.toml. A vendor without that file needs no card."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

from kiln.stack import vendor as vendors
from kiln.stack.vendor import Vendor
from kiln.util import toml
from kiln.util.toml import Table

# What {lib} stands for: where distributions and Kubernetes nodes keep a driver's libraries.
_LIBRARY_FOLDERS = ("/usr/lib/*-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/*/lib64")


class Clue(Table):
    """A pattern to look for in a file, a package's version or a variable. Its first group is the answer."""

    file: str | None = None
    package: str | None = None
    variable: str | None = None
    pattern: str = "(.+)"

    def answer(self, text: str | None) -> str | None:
        found = re.search(self.pattern, text or "")
        return found[min(1, found.re.groups)] if found else None


class ImageClues(Table):
    """How to tell what an image that kiln did not build is for."""

    vendor: list[Clue] = []
    sdk: list[Clue] = []
    chip: list[Clue] = []
    driver_library: str | None = None  # a copy of it is named for its driver: NAME.575.57.08


class Tool(Table):
    """The vendor's program that lists cards, and the patterns that read its output."""

    command: list[str]
    card: str
    folders: list[str] = []
    driver: str | None = None
    process: str | None = None
    lists_processes: str | None = None
    desktop: str | None = None  # the processes that do not make a card busy
    idle_mib: int = 100  # an idle card shows a few MiB in use, and the smallest context some hundreds
    numbers: Clue | None = None


class Runtime(Table):
    name: str
    title: str
    variable: str
    env: dict[str, str] = {}
    hook: str | None = None  # with this program, Docker's --gpus works
    cdi: str | None = None
    nodes_from_driver: str | None = None  # from this version on, the runtime may pass no nodes


class Part(Table):
    """Something of the driver's. One of its paths is enough, and all that exist are passed in."""

    use: Literal["node", "mount", "none"]
    paths: list[str]
    into: str | None = None
    names: list[str] = []  # only one file is mounted, under each of these
    searched: bool = False  # its folder in the container joins LD_LIBRARY_PATH
    with_runtime: bool = False  # it is passed beside what the vendor's runtime passes, too
    chips: list[str] = []  # it concerns only hosts with these
    needed: Literal["always", "by-hand", "usually", "no"] = "no"
    fix: str = ""

    @property
    def patterns(self) -> list[str]:
        return spelt_out(self.paths)


class Floor(Table):
    sdk: str
    least: str | None = None  # an older driver is refused
    full: str | None = None  # an older one has a caveat


class Mask(Table):
    """The variable with which a process chooses among the cards that its container has."""

    variable: str
    strict: bool = False  # it takes only ascending numbers, with no spaces


class Devices(Table):
    pci: str
    cards: str
    tool: Tool
    runtime: Runtime
    mask: Mask
    kubernetes: dict[str, str]
    parts: list[Part] = []
    exclusive: bool = False  # a card that one container has may be of no use to another
    reported: list[str] = []
    groups: list[str] = []
    default_gid: int | None = None  # the usual number of the nodes' group, for a host that kiln cannot look at
    library_path: list[str] = []
    chips: dict[str, str] = {}
    driver: list[Clue] = []
    floors: list[Floor] = []
    driver_caveat: str = ""
    image: ImageClues = ImageClues()


def spelt_out(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(path.replace("{lib}", folder) for path in paths for folder in _LIBRARY_FOLDERS))


def load(vendor: str) -> Devices | None:
    folder = vendors.folders().get(vendor)
    return _read(folder / "devices.toml") if folder else None


@cache
def _read(path: Path) -> Devices | None:
    return toml.convert(toml.read_toml(path), Devices, path) if path.exists() else None


def by_vendor() -> dict[str, Devices]:
    return {name: data for name in vendors.names() if (data := load(name))}


def by_clue_order() -> dict[str, Devices]:
    """Plugins first: beside one, another vendor's torch is a fault to be found, not what the image is for."""
    return dict(sorted(by_vendor().items(), key=lambda pair: not any(clue.package for clue in pair[1].image.vendor)))


def chip_of(vendor: Vendor, data: Devices, *words: str | None) -> str | None:
    """The chip that the first telling word stands for: a capability, a card's name or a PCI id."""
    for word in filter(None, words):
        names = [word.lower(), *(chip for chip, pattern in data.chips.items() if re.search(pattern, word))]
        for name, chip in vendor.chips.items():
            if not {name, *chip.aliases}.isdisjoint(names):
                return name
    return None
