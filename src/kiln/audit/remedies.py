"""The command that takes a fix, or what in the stack forbids it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from kiln.audit.inventory import PYPI, Package
from kiln.formats.lockfile import Target


@dataclass(frozen=True)
class Origin:
    """The lock that the packages come from."""

    target: Target
    stack: tuple[str, ...] = ("STACK",)  # the arguments that name it; an image does not know where its file is

    def upgrade_command(self, names: list[str]) -> str:
        flags = (word for name in names for word in ("--upgrade-package", name))
        return shlex.join(["kiln", "lock", *self.stack, *flags])


@dataclass(frozen=True)
class Fix:
    """The releases that are not affected: those from `version` on, or those after it."""

    version: str
    is_after: bool = False

    def __str__(self) -> str:
        return f"a release after {self.version}" if self.is_after else f"{self.version} or later"

    @property
    def specifier(self) -> str:
        return f"{'>' if self.is_after else '>='}{self.version}"

    @property
    def lowest(self) -> str:
        return f"{Version(self.version).base_version}.0.0.1" if self.is_after else self.version


def of(package: Package, fixed: Fix, origin: Origin | None) -> tuple[str, list[str]]:
    """The advice, and the names to upgrade if that is all that it takes."""
    names = [name for name, _ in package.installed]
    if origin is None:
        command = ["apt-get", "install", "--only-upgrade", *names]
        command = ["pip", "install", f"{package.name}{fixed.specifier}"] if package.ecosystem == PYPI else command
        return f"Rebuild the image with `{shlex.join(command)}`.", []
    obstacles = _for_wheel(package, fixed, origin) if package.ecosystem == PYPI else _for_debs(names, origin)
    if obstacle := next(obstacles, None):
        return obstacle, []
    return f"Run `{origin.upgrade_command(names)}`, and build again.", names


def _for_wheel(package: Package, fixed: Fix, origin: Origin) -> Iterator[str]:
    (name, version), target = package.installed[0], origin.target
    for pin in (line.partition(" from ")[0] for line in target.inputs.get("pins", [])):
        if pin.startswith(f"{name}==") and target.versions.get(name) == version:
            yield f"The pin {pin} forbids the fix. Change it under [pins], or extend a newer stack."
    if target.base.installed.get(name) == version:
        yield "The adopted base pins it, which forbids the fix. Adopt a newer image."
    locked = next((each for each in target.packages if (each.name, each.version) == (name, version)), None)
    if locked is None:
        yield "No lock holds this copy. Upgrade the base, step or package that brings it."
    elif locked.url:
        yield f"The stack pins it by its URL, which forbids the fix. Point that at {fixed}."
    for key, lines in target.inputs.items():
        for line in lines if key.endswith(" requirements") or key in ("constraints", "overrides") else ():
            bound = Requirement(line)
            if canonicalize_name(bound.name) == name and _stops_short(bound, version, fixed.lowest):
                command = origin.upgrade_command([name])
                yield f"The stack pins {line}, which forbids the fix. Allow {fixed}, and run `{command}`."


def _stops_short(bound: Requirement, version: str, fixed: str) -> bool:
    """A line that the locked version does not meet is for another platform, and `!=` leaves later releases."""
    limits = [each for each in bound.specifier if each.operator != "!="]
    now, later = (all(each.contains(release, True) for each in limits) for release in (version, fixed))
    return now and not later


def _for_debs(names: list[str], origin: Origin) -> Iterator[str]:
    locked = origin.target.os
    if pinned := next((line for line in (locked.apt if locked else ()) if line.rpartition("=")[0] in names), None):
        yield f"The stack pins {pinned} under `apt`, which forbids the fix. Remove its version."
