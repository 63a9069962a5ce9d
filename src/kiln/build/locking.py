"""Check and lock: the steps that end in a target which matches the stack."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kiln.base import select
from kiln.build.refresh import Refresh
from kiln.engine.session import Session
from kiln.formats import lockfile
from kiln.formats.lockfile import Target
from kiln.lock import chip_marks, freshness
from kiln.stack import rules
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import Finding, Refused
from kiln.util.files import short_hash


@dataclass(frozen=True)
class Request:
    locked: bool = False  # write nothing
    upgrade: bool = False
    upgraded: Collection[str] = ()
    shipped_as: Path | None = None  # a lock to publish. It gets no debs, since archives drop them in time
    adds_debs: bool = False  # also to a user's lock that is current without them


def ensure(stack: Stack, session: Session, *, locked: bool = False) -> Target:
    """The stack's locked target, made or refreshed unless `locked` forbids it."""
    return fulfil(stack, session, Request(locked))


def fulfil(stack: Stack, session: Session, request: Request) -> Target:
    rules.require_valid(stack)
    destination = request.shipped_as or freshness.writable_path(stack.path)
    with home.mutex(f"lock-{short_hash(str(destination))}", waiting_for=f"another kiln to write {destination}"):
        target = _current(stack, session, request, destination)
    progress.report(*rules.require_valid(stack, target.versions))
    chip_marks.require_own_chip(stack, target, session.site)
    if target.os is None and stack.base.apt and not request.shipped_as:
        message = "the lock names no debs, so its OS is not locked: apt takes what its archives have on the day"
        progress.report(
            Finding("note", "os.unlocked", message, "`kiln lock` adds them, given an engine and apt's archives.")
        )
    return target


def _current(stack: Stack, session: Session, request: Request, destination: Path) -> Target:
    lock = _read(request.shipped_as or freshness.current_path(stack.path), request.upgrade)
    current = freshness.target_in(lock, stack)
    changes = freshness.changes(stack, current, session.site) if current else []
    if current and "base" not in changes and select.has_moved(stack, current.base, session.engine):
        changes.append("base")
    if request.locked:
        return _as_it_is(stack, current, changes)
    is_current = current is not None and not (changes or request.upgrade)
    wants_debs = request.adds_debs or not destination.exists()  # which is then this home's copy of a shipped lock
    if current and is_current and not request.upgraded and (current.os or not wants_debs):
        return current
    if changes:
        progress.say(f"the lock no longer matches the stack ({', '.join(changes)} changed); refreshing it")
    refresh = Refresh(stack, session, current, request.upgrade, request.upgraded, with_debs=not request.shipped_as)
    target = refresh.target(resolves=not (is_current or changes == ["apt"]))
    rules.require_valid(stack, target.versions)
    if target != current or not destination.exists():
        lockfile.write(destination, lock.with_target(target))
        progress.say(f"wrote {destination}")
    return target


def _as_it_is(stack: Stack, current: Target | None, changes: list[str]) -> Target:
    if current is None or changes:
        problem = f"no longer matches it: {', '.join(changes)} changed" if current else "is missing"
        raise Refused(
            "lock.stale" if current else "lock.missing",
            f"the lock of {stack.id} for {stack.platform} {problem}",
            "Run `kiln lock` and commit the result, or leave out --locked.",
        )
    select.require_digest(stack, current.base)
    return current


def _read(path: Path, upgrade: bool) -> lockfile.Lock:
    try:
        return lockfile.read(path)
    except lockfile.Damaged as error:
        if not upgrade:
            raise
        progress.warn(error.rule, f"{error}; writing it anew", "Lock its other platforms and chips again too.")
        return lockfile.Lock(lockfile.FORMAT)
