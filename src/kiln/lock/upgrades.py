"""--upgrade-package: what its names mean, and saying what moved, or why nothing did."""

from collections.abc import Collection

from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Target
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, Refused, did_you_mean


def sort(stack: Stack, names: Collection[str], previous: Target | None) -> tuple[set[str], set[str]]:
    """Those for the resolver, and those for apt. Only apt knows the debs of a base, so it gets what is unknown."""
    spelt = {name: name if name in stack.service.models else canonicalize_name(name) for name in names}
    known = (
        {*stack.dependencies.pins, *_versions(previous), *previous.base.installed} if previous else set(spelt.values())
    )
    debs = _debs(previous)
    return known & {*spelt.values()}, {name for name in names if name in debs or spelt[name] not in known}


def report(stack: Stack, names: Collection[str], previous: Target | None, target: Target) -> None:
    """Raises, before the lock is written, if a name is not one that can move."""
    for name in names:
        if name in stack.dependencies.pins or name in target.base.installed:
            fix = "Adopt a newer image." if stack.base.adopt else f"Change [pins] {name}, or extend a newer stack."
            raise Refused(
                "lock.pinned", f"{name} is fixed at {target.versions.get(name)}, and no upgrade moves it", fix
            )
        if name not in _versions(target):
            raise _unknown(name, target)
    _say_moves(names, _versions(previous) if previous else {}, _versions(target))


def report_debs(names: Collection[str], known: Collection[str], previous: Target | None, target: Target) -> None:
    """`known` are those that the base or the earlier lock has."""
    for name in names:
        if name not in known and name not in _debs(target):
            raise _unknown(name, target)
    inherited = dict.fromkeys(known, "the base's version")
    _say_moves(names, inherited | _debs(previous), inherited | _debs(target))


def _unknown(name: str, target: Target) -> BadInput:
    fix = did_you_mean(name, [*_versions(target), *_debs(target)]) or "Check the name."
    return BadInput("usage", f"the lock has no package {name}", fix)


def _say_moves(names: Collection[str], before: dict[str, str], after: dict[str, str]) -> None:
    for name in names:
        if before.get(name) == after[name]:
            progress.report(Finding("note", "lock.newest", f"{name} stays at {after[name]}: nothing newer fits"))
    for name in sorted(after) if names else ():
        if before.get(name) != after[name]:
            progress.say(f"{name}: {before.get(name, 'absent')} -> {after[name]}")


def _debs(target: Target | None) -> dict[str, str]:
    return {name: deb.version for name, deb in target.os.installed.items()} if target and target.os else {}


def _versions(target: Target) -> dict[str, str]:
    packages = (*target.tools, *target.python, *target.packages)
    versions = {model.name: str(model) for model in target.models} | {each.name: each.release for each in packages}
    for each in target.source_inputs:  # they move with their source
        versions[each.layer.removeprefix("source-")] += f" with {each.name} at {(each.commit or each.sha256)[:12]}"
    return versions
