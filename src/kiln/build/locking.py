"""Check and lock: the steps that end in a target which matches the stack."""

from collections.abc import Collection
from pathlib import Path

from kiln.base import inspect, select
from kiln.build import foundation, source_wheels
from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Package, Target
from kiln.lock import chip_marks, freshness, upgrades
from kiln.stack import rules
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import Refused
from kiln.util.files import short_hash


def ensure(
    stack: Stack,
    session: Session,
    *,
    locked: bool = False,
    upgrade: bool = False,
    upgraded: Collection[str] = (),
    path: Path | None = None,
) -> Target:
    """The stack's locked target, made or refreshed unless `locked` forbids it. `path` names another file."""
    rules.require_valid(stack)
    target = _current(stack, session, locked, upgrade, upgraded, path)
    progress.report(*rules.require_valid(stack, target.versions))
    chip_marks.require_own_chip(stack, target, session.site)
    return target


def _current(
    stack: Stack, session: Session, locked: bool, upgrade: bool, upgraded: Collection[str], path: Path | None
) -> Target:
    destination = path or freshness.writable_path(stack.path)
    with home.mutex(f"lock-{short_hash(str(destination))}", waiting_for=f"another kiln to write {destination}"):
        lock = _read(path or freshness.current_path(stack.path), upgrade)
        current = freshness.target_in(lock, stack)
        changes = freshness.changes(stack, current, session.site) if current else []
        if current and "base" not in changes and select.has_moved(stack, current.base, session.engine):
            changes.append("base")
        if current and not (changes or upgrade or upgraded):
            if locked:
                select.require_digest(stack, current.base)
            return current
        if locked:
            problem = f"no longer matches it: {', '.join(changes)} changed" if current else "is missing"
            raise Refused(
                "lock.stale" if current else "lock.missing",
                f"the lock of {stack.id} for {stack.platform} {problem}",
                "Run `kiln lock` and commit the result, or leave out --locked.",
            )
        if changes:
            progress.say(f"the lock no longer matches the stack ({', '.join(changes)} changed); refreshing it")
        previous = None if upgrade else current or freshness.inherited_target(stack)
        target = _resolve(stack, session, previous, upgrade, upgraded)
        upgrades.report(stack, upgraded, previous, target)
        rules.require_valid(stack, target.versions)
        lockfile.write(destination, lock.with_target(target))
        progress.say(f"wrote {destination}")
        return target


def _read(path: Path, upgrade: bool) -> lockfile.Lock:
    try:
        return lockfile.read(path)
    except lockfile.Damaged as error:
        if not upgrade:
            raise
        progress.warn(error.rule, f"{error}; writing it anew", "Lock its other platforms and chips again too.")
        return lockfile.Lock(lockfile.FORMAT)


def _resolve(
    stack: Stack, session: Session, previous: Target | None, upgrade: bool, upgraded: Collection[str]
) -> Target:
    from kiln.lock.resolve import InEngine, resolve  # slow to import

    def read_base() -> Base:
        same_base = previous and freshness.has_same_base(stack, previous)
        # A parent that was locked where no registry answered says nothing of this site.
        borrowed = previous and previous.base.kind == "bootstrap" and freshness.locked_target(stack) is None
        if previous and same_base and not borrowed and not select.has_moved(stack, previous.base, session.engine):
            return previous.base
        return select.describe(stack, session.engine, refresh=upgrade)

    def read_extras(base: Base, names: list[str]) -> dict[str, list[str]]:
        image = select.obtain(stack, base, session.engine(), exactly=True).image
        return inspect.extras(session.engine(), image, stack, base, names)

    def build_wheel(target: Target, source: Package) -> Path:
        return source_wheels.wheel_of(foundation.lay(stack, target, session.engine()), source, session.engine())

    with progress.step(f"lock {stack.id} for {stack.platform}"):
        return resolve(stack, session.site, read_base, previous, InEngine(read_extras, build_wheel), upgraded)
