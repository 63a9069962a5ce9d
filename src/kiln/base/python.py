"""Whether a base has the stack's Python."""

from kiln.formats.lockfile import Base
from kiln.stack.model import Stack

# What the `python3` package is, by /etc/os-release.
_DISTRIBUTIONS = {
    "debian 12": "3.11",
    "debian 13": "3.13",
    "ubuntu 20.04": "3.8",
    "ubuntu 22.04": "3.10",
    "ubuntu 24.04": "3.12",
}


def is_lacking(stack: Stack, base: Base | None) -> bool:
    """Before a base is locked, only Debian's is known."""
    if stack.base.bootstrap:
        return stack.base.bootstrap.python != stack.base.python
    apt = {package.partition("=")[0] for package in stack.base.apt}
    if base is None or stack.base.adopt or stack.base.python in base.pythons or f"python{stack.base.python}" in apt:
        return False
    if "python3" in apt and (base.os or "") in _DISTRIBUTIONS:
        return _DISTRIBUTIONS[base.os or ""] != stack.base.python
    return base.pythons != [] and "python3" not in apt  # a lock of format 1 does not list them
