"""The Debian releases that can stand in for a stack's `base` where no registry answers."""

from pathlib import Path

from kiln.util import resources, toml
from kiln.util.errors import BadInput, nearest
from kiln.util.toml import Table


class Bootstrap(Table):
    suite: str
    python: str
    glibc: str
    signers: list[str]


def named(suite: str, stack_file: Path) -> Bootstrap:
    path = resources.IMAGES / "debian.toml"
    releases = toml.read_toml(path)
    if suite not in releases:
        raise BadInput("stack.value", f"{stack_file}: `bootstrap` cannot be {suite!r}", nearest(suite, releases))
    return toml.convert({"suite": suite, **releases[suite]}, Bootstrap, path)
