"""Wheels that have one name and version for all of a vendor's chips, and were built for one."""

import zipfile

from kiln.formats.lockfile import Target
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import layout, locked
from kiln.store.indexes import Indexes
from kiln.util.errors import Refused


def require_own_chip(stack: Stack, target: Target, site: Site) -> None:
    """A wheel with no mark, or with one that we have not seen, is left to the self-test."""
    marks = stack.vendor.chip_marks
    for package in (each for each in target.packages if each.name in marks and each.is_wheel):
        mark = marks[package.name]
        locked.fetch([package], Indexes(stack, site))
        with zipfile.ZipFile(layout.path_of(package.sha256, package.file)) as wheel:
            text = wheel.read(mark.file).decode(errors="replace") if mark.file in wheel.namelist() else ""
        built_for = [chip for chip, word in mark.chips.items() if word in text]
        if built_for and stack.chip not in built_for:
            raise Refused(
                "lock.wrong-chip",
                f"{package.file} is built for the {built_for[0]}, as its {mark.file} says, not for the {stack.chip}",
                f'Put a wheel for the {stack.chip} in a folder under `wheels`, or add "--no-binary {package.name}" '
                "to `requirements`.",
            )
