"""A Python from conda-forge, for a base that lacks the stack's."""

from msgspec.structs import replace

from kiln.base.python import is_lacking
from kiln.dockerfile import added_python
from kiln.engine.session import Session
from kiln.formats.lockfile import CONDA_FORGE, Package, Target
from kiln.inputs.job import Job, Request
from kiln.site import tools
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import locked
from kiln.store.indexes import Indexes
from kiln.util.files import Files

# Python's own library path comes first for all that it loads, so its C++ and OpenMP runtimes would hide the system's.
_LEFT_TO_THE_SYSTEM = ("libstdcxx", "libgcc", "libgomp", "_openmp_mutex", "_libgcc_mutex", "ld_impl", "pip")


def request(stack: Stack) -> Request:
    return {}  # the release is among the base's inputs


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return ["the source of Python"] if is_lacking(stack, target.base) != bool(target.python) else []


def resolve(job: Job, target: Target) -> Target:
    stack, kept = job.stack, job.previous.python if job.previous else []
    if not is_lacking(stack, target.base):
        return target
    fits = any(each.name == "python" and each.version.startswith(f"{stack.base.python}.") for each in kept)
    if fits and job.upgraded.isdisjoint(each.name for each in kept):
        return replace(target, python=kept)
    found = [
        Package(each["name"], each["version"], each["fn"], each["sha256"], f"{CONDA_FORGE}/{each['subdir']}", "python")
        for each in tools.packages(f"python {stack.base.python}.*", stack.platform.conda, job.session.site)
        if not each["name"].startswith(_LEFT_TO_THE_SYSTEM)
    ]
    return replace(target, python=sorted(found, key=lambda each: each.name))


def fetch(stack: Stack, target: Target, session: Session) -> None:
    locked.fetch(target.python, Indexes(stack, session.site))


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    return added_python.files(target, site)
