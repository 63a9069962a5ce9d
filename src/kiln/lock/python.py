"""A Python from conda-forge, for a base that lacks the stack's."""

from kiln.formats.lockfile import CONDA_FORGE, Base, Package
from kiln.site import tools
from kiln.site.config import Site
from kiln.stack.model import Stack

# Python's own library path comes first for all that it loads, so its C++ and OpenMP runtimes would hide the system's.
_LEFT_TO_THE_SYSTEM = ("libstdcxx", "libgcc", "libgomp", "_openmp_mutex", "_libgcc_mutex", "ld_impl", "pip")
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


def lock(stack: Stack, base: Base, site: Site, kept: list[Package]) -> list[Package]:
    if not is_lacking(stack, base):
        return []
    if any(each.name == "python" and each.version.startswith(f"{stack.base.python}.") for each in kept):
        return kept
    return [
        Package(each["name"], each["version"], each["fn"], each["sha256"], f"{CONDA_FORGE}/{each['subdir']}", "python")
        for each in sorted(
            tools.packages(f"python {stack.base.python}.*", stack.platform.conda, site), key=lambda each: each["name"]
        )
        if not each["name"].startswith(_LEFT_TO_THE_SYSTEM)
    ]
