"""Where a user's requirement files meet the vendor's pins and the site's indexes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.site.config import Site
from kiln.site.urls import split_credentials
from kiln.stack.model import Stack
from kiln.stack.requirements import Index
from kiln.stack.ruleset import RuleSet
from kiln.util import progress
from kiln.util.errors import Finding

RULES = ("stack.pin-conflict", "stack.index", "stack.their-lock")
# What a lock that was made for PyPI's torch holds only for that torch's sake.
FOR_CUDA = re.compile(r"nvidia-(?!ml-py).*|cuda-(toolkit|bindings|pathfinder)|(pytorch-)?triton.*")


def torch_domain_libraries(stack: Stack) -> dict[str, str]:
    """torchvision and its like, in the releases that go with the pinned torch. They are pins once something asks."""
    if stack.base.adopt:
        return {}
    rules = RuleSet.of(stack.vendor)
    subjects = stack.dependencies.pins | {"sdk": stack.base.sdk or "", "python": stack.base.python}
    found = {each.package: rules.version_beside(subjects, each.package) for each in rules.pairings}
    return {name: version for name, version in found.items() if version and name not in stack.dependencies.pins}


def overridden_by_pins(stack: Stack) -> dict[str, str | None]:
    """The entries of the user's own lock that the vendor's wheels replace, each with what is asked for instead."""
    if not stack.dependencies.parsed.project_lock:
        return {}
    fixed = {
        *stack.dependencies.pins,
        *torch_domain_libraries(stack),
        *map(canonicalize_name, stack.vendor.never_public),
        *stack.dependencies.left_out,
    }
    replaced: dict[str, str | None] = {}
    for line in stack.dependencies.parsed.project_lock:
        for entry in stack.asks_for([line]):
            if FOR_CUDA.fullmatch(entry.name) and entry.name not in stack.dependencies.pins:
                replaced[line] = None  # it comes back if something still requires it
            elif entry.name in fixed:
                replaced[line] = entry.name
    return replaced


def lines_within(stack: Stack, bounds: list[Requirement]) -> list[str]:
    """The stack's requirements, where the user's own lock has given way to the pins and to these bounds."""
    replaced = overridden_by_pins(stack)
    for line in (each for each in stack.dependencies.parsed.project_lock if each not in replaced):
        for entry in stack.asks_for([line]):
            if bound := _ruling_out(entry, bounds):
                message = f"{entry.name}{entry.specifier} is ignored: this stack needs {bound.name}{bound.specifier}"
                progress.report(Finding("note", "stack.their-lock", message))
                replaced[line] = entry.name
    every = (replaced.get(line, line) for line in stack.dependencies.lines)
    return [line for line in every if line]


def _ruling_out(entry: Requirement, bounds: list[Requirement]) -> Requirement | None:
    for bound in (each for each in bounds if each.name == entry.name):
        if any(not bound.specifier.contains(exact.version, prereleases=True) for exact in entry.specifier):
            return bound
    return None


def with_user_indexes(stack: Stack, site: Site) -> Site:
    """With those that its files name and the site lists. No namesake elsewhere outbids a main index's package."""
    theirs = [index for index in stack.dependencies.parsed.indexes if not _is_of_pins(index, stack)]
    listed = (_as_listed(index, stack, site) for index in sorted(theirs, key=lambda index: not index.is_main))
    has_main = any(index.is_main and not _is_default(index) for index in theirs)
    return site.with_indexes(list(dict.fromkeys(filter(None, listed))), merged=not has_main)


def findings(stack: Stack) -> Iterator[Finding]:
    yield from _pin_conflicts(stack)
    yield from _excluded_pins(stack)
    yield from _about_project_locks(stack)
    yield from _about_indexes(stack)


def exact_versions(stack: Stack) -> dict[str, str]:
    """What the user's `==` requirements settle before any lock. Conflicts with torch have their own finding."""
    exact = {
        each.name: bound.version
        for each in _binding(stack)
        for bound in each.specifier
        if bound.operator == "==" and not bound.version.endswith("*")
    }
    settled = {*torch_domain_libraries(stack), *stack.dependencies.left_out} if exact else set()
    return {name: version for name, version in exact.items() if name not in settled}


def _binding(stack: Stack) -> list[Requirement]:
    overridden = {each.name for each in stack.asks_for(stack.dependencies.overrides)} | {*stack.dependencies.exclude}
    lines = [
        line for line in stack.dependencies.requirements["user"] if line not in stack.dependencies.parsed.project_lock
    ]
    return [each for each in stack.asks_for(lines) if each.name not in overridden and each.specifier]


def _pin_conflicts(stack: Stack) -> Iterator[Finding]:
    asked = _binding(stack)
    fixed = (torch_domain_libraries(stack) if asked else {}) | stack.dependencies.pins
    if clashing := [each for each in asked if each.name in fixed and not _may_allow(each, fixed[each.name])]:
        clashes = (
            f"{each.name}{each.specifier} is required, and {each.name} is {fixed[each.name]} here" for each in clashing
        )
        names = ", ".join(f'"{name}"' for name in dict.fromkeys(each.name for each in clashing))
        fix = f"To ignore that, add overrides = [{names}] to the stack. Or extend a stack that has that torch."
        yield Finding("error", "stack.pin-conflict", "; ".join(clashes), fix)


def _excluded_pins(stack: Stack) -> Iterator[Finding]:
    needed = {*stack.dependencies.pins, *(each.name for each in stack.asks_for(stack.undeclared))}
    for name in sorted(needed.intersection(stack.dependencies.exclude)):
        message = f"`exclude` names {name}, which is a pin or is needed by one"
        yield Finding("error", "stack.exclude", message, "Take it out of `exclude`.")


def _may_allow(requirement: Requirement, pin: str) -> bool:
    """A pin with no local version may yet be met by a file that has one."""
    return requirement.specifier.contains(pin, prereleases=True) or f"{pin}+" in str(requirement)


def _about_project_locks(stack: Stack) -> Iterator[Finding]:
    used = stack.dependencies.parsed.lock_files
    if replaced := sorted(
        {each.name for each in stack.asks_for(overridden_by_pins(stack))} - {*stack.dependencies.exclude}
    ):
        message = f"{stack.vendor.title}'s pins replace the versions in {used[0].name} of {', '.join(replaced)}"
        yield Finding("note", "stack.their-lock", message)
    image, python = stack.platform.markers(stack.base.python), stack.base.python
    for path, marker in stack.dependencies.parsed.made_for:  # the base decides the patch release
        if not any(marker.evaluate(image | {"python_full_version": f"{python}.{patch}"}) for patch in range(40)):
            message = f"{path} was made for {marker}, and this image is {stack.platform} with Python {python}"
            yield Finding(
                "error", "stack.their-lock", message, "Set `python` to match, or write it again for this image."
            )
    for lock in (Path(each, name) for each in stack.dependencies.projects for name in ("uv.lock", "poetry.lock")):
        if lock.is_file() and lock not in used:
            fix = f'To keep its versions, add requirement_files = ["{os.path.relpath(lock, stack.path.parent)}"].'
            yield Finding("note", "stack.their-lock", f"{lock} is not used", fix)


def _about_indexes(stack: Stack) -> Iterator[Finding]:
    for index in (each for each in stack.dependencies.parsed.indexes if each.needed and not _is_default(each)):
        if _is_of_pins(index, stack):
            message = f"{index.where}: {index.url} is ignored, since torch comes from its pin's index"
            yield Finding("note", "stack.index", message)
        elif _as_listed(index, stack, site := Site.load()) is None:
            line = f'[indexes] private = "{progress.redact(index.url).replace("***@", "${LOGIN}@")}"'
            fix = f"To use it, add to {site.file_name}: {line}. Or name its mirror there, under [sources]."
            yield Finding("error", "stack.index", f"{index.where}: the site does not list the index {index.url}", fix)


def _bare(url: str) -> str:
    return split_credentials(url)[0].rstrip("/")


def _is_default(index: Index) -> bool:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

    return _bare(index.url) == _bare(PYPI_SIMPLE_ENDPOINT)


def _is_of_pins(index: Index, stack: Stack) -> bool:
    vendors_own = map(_bare, stack.vendor.indexes.values())
    return urlsplit(index.url).hostname == "download.pytorch.org" or _bare(index.url) in vendors_own


def _as_listed(index: Index, stack: Stack, site: Site) -> str | None:
    if (mirror := site.redirected(index.url)) != index.url:
        return mirror
    own = [site.location(url) for name, url in site.settings.indexes.items() if name not in stack.vendor.indexes]
    known = [*own, *site.python.extras, *site.python.find_links, *filter(None, [site.python.default])]
    return next((url for url in known if _bare(url) == _bare(index.url)), None)
