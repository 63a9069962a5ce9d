"""Which wheels the image's Python can use, and which of them is best."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from kiln.store.download import Source
from kiln.util.platforms import Platform

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_GLIBC_MINORS_UV_KNOWS = (17, 28, *range(31, 41))


def version_of(file: str) -> Version:
    return parse_wheel_filename(file)[1]


@dataclass(frozen=True)
class Interpreter:
    python: str
    platform: Platform
    glibc: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform} with glibc {self.glibc}"

    @property
    def _glibc_minor(self) -> int:
        newest = int(self.glibc.split(".")[1])
        return max((minor for minor in _GLIBC_MINORS_UV_KNOWS if minor <= newest), default=17)

    @property
    def uv_platform(self) -> str:
        return f"{self.platform.machine}-manylinux_2_{self._glibc_minor}"

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        names = []
        for minor in range(int(self.glibc.split(".")[1]), 4, -1):
            names += [f"manylinux_2_{minor}", *filter(None, [_LEGACY_MANYLINUX.get(minor)])]
        platforms = [f"{name}_{self.platform.machine}" for name in (*names, "linux")]
        version = Version(self.python).release
        abi = f"cp{version[0]}{version[1]}"
        supported = [
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, abi, platforms),
        ]
        return {tag: -position for position, tag in reversed(list(enumerate(supported)))}

    def accepts(self, file: str) -> bool:
        return any(tag in self._ranks for tag in parse_wheel_filename(file)[3])

    def runs(self, source: Source) -> bool:
        """By the Requires-Python that its index gives."""
        with suppress(InvalidSpecifier):
            allowed = SpecifierSet(source.requires_python or "")
            return allowed.contains(self.python) or allowed.contains(f"{self.python}.99")
        return True

    def best(self, offers: Iterable[Source], allowed: SpecifierSet) -> Source | None:
        """The newest allowed version, in its most specific wheel. A yanked one is the last resort."""

        def rank(source: Source) -> tuple[bool, Version, int, tuple[int, str] | tuple[()]]:
            _, version, build, its_tags = parse_wheel_filename(source.file)
            return not source.yanked, version, max(self._ranks[tag] for tag in its_tags if tag in self._ranks), build

        usable = [
            source
            for source in offers
            if allowed.contains(version_of(source.file), prereleases=True)
            and self.accepts(source.file)
            and self.runs(source)
        ]
        return max(usable, key=rank, default=None)
