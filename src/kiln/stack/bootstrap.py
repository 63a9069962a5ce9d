"""The Debian releases that can stand in for a stack's `base` where no registry answers."""

from __future__ import annotations

from pathlib import Path

from kiln import decode, resources
from kiln.decode import Table
from kiln.findings import BadInput, nearest


class Bootstrap(Table):
    suite: str
    python: str
    glibc: str
    signers: list[str]


def named(suite: str, stack_file: Path) -> Bootstrap:
    path = resources.IMAGES / "debian.toml"
    releases = decode.read_toml(path)
    if suite not in releases:
        raise BadInput("stack.value", f"{stack_file}: `bootstrap` cannot be {suite!r}", nearest(suite, releases))
    return decode.convert({"suite": suite, **releases[suite]}, Bootstrap, path)
