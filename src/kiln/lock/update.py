"""From a stack to its entry in the lock: read it, find what changed, resolve each kind of input, and write it."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import Target
from kiln.inputs import base, debs, kinds, wheels
from kiln.inputs.job import Job
from kiln.lock import chip_marks, location, siblings, upgrades
from kiln.stack import rules
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import Refused
from kiln.util.files import short_hash


@dataclass(frozen=True)
class LockOptions:
    locked: bool = False  # refuse a lock that is missing or stale
    upgrade: bool = False
    upgraded: Collection[str] = ()
    with_debs: bool = True
    shipped_as: Path | None = None  # a lock to publish. It keeps no debs, since archives drop them in time

    @property
    def is_upgrade(self) -> bool:
        return self.upgrade or bool(self.upgraded)


def update(stack: Stack, session: Session, options: LockOptions) -> Target:
    rules.require_valid(stack)
    path = options.shipped_as or location.writable_path(stack.path)
    with writing(path):
        lock = _read(options.shipped_as or location.current_path(stack.path), options.upgrade)
        current = location.target_in(lock, stack)
        changes = _changes(stack, current, session, options) if current else []
        if options.locked:
            _require_current(stack, current, changes, options)
        elif changes:
            progress.say(f"the lock no longer matches the stack ({', '.join(changes)} changed); refreshing it")

        target = current
        if target is None or changes or options.is_upgrade or (options.with_debs and not target.os):
            target = _resolve(stack, lock, session, options)
        progress.report(*rules.require_valid(stack, target.versions))

        is_from_bundle = target.os and target.os.stage  # that OS stage is in this engine alone
        stored = replace(target, os=None) if options.shipped_as or is_from_bundle else target
        may_write = stack.identity.shipped or not options.locked  # a shipped stack's debs go to KILN_HOME
        if stored != current and may_write:
            if current and options.is_upgrade:
                lock = siblings.following(lock, stack, current, stored, session)
            lockfile.write(path, lock.with_target(stored))
            progress.say(f"wrote {path}")
    chip_marks.require_own_chip(stack, target, session.site)
    return target


def writing(path: Path) -> AbstractContextManager[object]:
    return home.mutex(f"lock-{short_hash(str(path))}", waiting_for=f"another kiln to write {path}")


def _read(path: Path, upgrade: bool) -> lockfile.Lock:
    try:
        return lockfile.read(path)
    except lockfile.Damaged as error:
        if not upgrade:
            raise
        progress.warn(error.rule, f"{error}; writing it anew", "Lock its other platforms and chips again too.")
        return lockfile.Lock(lockfile.FORMAT)


def _changes(stack: Stack, current: Target, session: Session, options: LockOptions) -> list[str]:
    if options.locked and current.base.kind == "registry" and current.base.digest is None:
        raise Refused("lock.base", f"the lock has no digest for {stack.base.image}", "Run `kiln lock`.")
    if changes := kinds.changes(stack, current, session.site):
        return changes
    return ["base"] if base.is_replaced(stack, current.base, session, may_switch=not options.locked) else []


def _require_current(stack: Stack, current: Target | None, changes: list[str], options: LockOptions) -> None:
    if current is None:
        rule, problem = "lock.missing", "is missing"
    elif changes:
        rule, problem = "lock.stale", f"no longer matches it: {', '.join(changes)} changed"
    elif current.os or not options.with_debs or stack.identity.shipped or debs.from_bundle(stack, current.base):
        return
    else:
        rule, problem = "lock.no-debs", "names no debs"
    fix = "Run `kiln lock` and commit the result, or leave out --locked."
    raise Refused(rule, f"the lock of {stack.id} for {stack.platform} {problem}", fix)


def _resolve(stack: Stack, lock: lockfile.Lock, session: Session, options: LockOptions) -> Target:
    current = location.target_in(lock, stack)
    previous = None if options.upgrade else current or location.inherited_target(stack)
    upgrades.require_movable(stack, options.upgraded, previous)
    job = Job(
        stack,
        session,
        previous,
        is_own=previous is current,
        upgrade=options.upgrade,
        upgraded=frozenset(options.upgraded),
        locked=options.locked,
        with_debs=options.with_debs,
        siblings=() if options.upgrade else siblings.of(stack, lock),
    )
    wheels.require_indexes(job)  # before a base of many gigabytes is pulled
    chip, vendor = location.chip_key(stack), location.vendor_key(stack)
    target = Target(stack.platform.name, kinds.requests(stack), base.resolve(job), chip, vendor=vendor)
    for kind in kinds.KINDS:
        target = kind.resolve(job, target)
    if options.is_upgrade:
        upgrades.report(options.upgraded, current or previous, target)
    return debs.dated(target, current)
