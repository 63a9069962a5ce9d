"""One service on each vendor: the entries of a lock share their versions wherever the pins allow."""

from collections.abc import Iterator
from typing import NamedTuple

from kiln.engine.session import Session
from kiln.formats.lockfile import Lock, Target
from kiln.inputs import debs, kinds
from kiln.inputs.job import Job
from kiln.lock import location, upgrades
from kiln.stack.load import load
from kiln.stack.model import Stack
from kiln.store import layout, wheels
from kiln.util import platforms, progress
from kiln.util.errors import KilnError


class Difference(NamedTuple):
    name: str
    version: str
    other: str  # the entry that has another
    other_version: str
    reason: str | None  # None if nothing that can be read here keeps them apart


def of(stack: Stack, lock: Lock) -> tuple[Target, ...]:
    """The entries for other vendors."""
    return tuple(each for each in lock.targets if each.vendor != location.vendor_key(stack))


def following(lock: Lock, stack: Stack, before: Target, after: Target, session: Session) -> Lock:
    """The lock, with the siblings moved along with an upgrade of this stack's entry."""
    old, new = _shareable(before), _shareable(after)
    for sibling in of(stack, lock):
        has = _shareable(sibling)
        names = frozenset(name for name in new if old.get(name) != new[name] != has.get(name, new[name]))
        try:
            theirs = stack_of(stack, sibling)
            names -= {*theirs.dependencies.pins, *sibling.base.installed}
            if names and not kinds.changes(theirs, sibling, session.site):
                job = Job(theirs, session, sibling, is_own=True, upgraded=names, siblings=(after,), follows=True)
                moved = sibling
                for kind in (each for each in kinds.KINDS if each is not debs):  # those are each base's own
                    moved = kind.resolve(job, moved)
                if moved != sibling:
                    progress.say(f"{name_of(theirs)} follows:")
                    upgrades.report((), sibling, moved)
                    lock = lock.with_target(debs.dated(moved, sibling))
        except KilnError as error:
            option = f" --vendor {sibling.vendor}" if sibling.vendor else ""
            fix = f"Where it can be locked, run `kiln lock --upgrade{option}`."
            progress.warn("lock.sibling", f"the entry for {sibling.vendor or 'its own vendor'} stays: {error}", fix)
    return lock


def differences(stack: Stack, lock: Lock, target: Target) -> Iterator[Difference]:
    own = _shareable(target)
    for sibling in of(stack, lock):
        try:
            theirs = stack_of(stack, sibling)
        except KilnError:  # a vendor that this site does not have
            continue
        for name, version in _shareable(sibling).items():
            if own.get(name, version) != version:
                reason = _obstacle(stack, target, name, version) or _obstacle(theirs, sibling, name, own[name])
                if not reason and stack.base.python != theirs.base.python:
                    reason = f"one has Python {stack.base.python}, and the other {theirs.base.python}"
                yield Difference(name, own[name], name_of(theirs), version, reason)


def _shareable(target: Target) -> dict[str, str]:
    runtime = (each for each in target.artifacts() if each.scope == "runtime" and each.kind not in ("deb", "conda"))
    return target.base.installed | {each.name: each.release for each in runtime}


def _obstacle(stack: Stack, target: Target, name: str, release: str) -> str | None:
    """What keeps this entry from that release."""
    if name in stack.dependencies.pins or name in target.base.installed:
        return f"{stack.vendor.name} {'pins it' if name in stack.dependencies.pins else 'has it in its base'}"
    if name not in target.versions or " " in release:
        return None
    own = [*stack.dependencies.lines, *stack.dependencies.constraints, *stack.undeclared]
    asked = {f"the stack for {stack.vendor.name}": own}
    for each in target.packages:
        if each.is_wheel and (path := layout.path_of(each.sha256, each.file)).exists():
            asked[f"{each.name} {each.version}"] = wheels.requirements_of(path)
    for who, lines in asked.items():
        for requirement in stack.asks_for(lines):
            if requirement.name == name and not requirement.specifier.contains(release, prereleases=True):
                return f"{who} requires {name}{requirement.specifier}"
    return None


def stack_of(stack: Stack, entry: Target) -> Stack:
    return load(str(stack.path), on_vendor=entry.vendor, chip=entry.chip, platform=platforms.parse(entry.platform))


def name_of(stack: Stack) -> str:
    return f"{stack.vendor.name} ({stack.chip}, {stack.platform})"
