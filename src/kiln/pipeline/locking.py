"""Check and lock: the steps that end in a target which matches the stack."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from kiln import home, progress
from kiln.base import images
from kiln.files import short_hash
from kiln.findings import Finding, Refused, has_errors
from kiln.lock import model, state
from kiln.lock.model import Base, Target
from kiln.pipeline.session import Session
from kiln.stack import rules
from kiln.stack.model import Stack


def checked(stack: Stack, resolved: Mapping[str, str] = {}) -> list[Finding]:
    """The stack's warnings and notes. An error ends the run here."""
    findings = rules.check(stack, resolved)
    if has_errors(findings):
        raise Refused.of(findings)
    return findings


def ensure(
    stack: Stack, session: Session, *, locked: bool = False, upgrade: bool = False, path: Path | None = None
) -> Target:
    """The stack's locked target, made or refreshed unless `locked` forbids it. `path` names another file."""
    destination = path or state.writable_path(stack.path)
    with home.locked(f"lock-{short_hash(str(destination))}", waiting_for=f"another kiln to write {destination}"):
        lock = model.read(path or state.current_path(stack.path))
        current = state.target_in(lock, stack)
        changes = state.changes(stack, current) if current else []
        if current and "base" not in changes and images.has_moved(stack, current.base, session.engine):
            changes.append("base")
        if current and not changes and not upgrade:
            if locked:
                images.require_digest(stack, current.base)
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
        target = _resolve(stack, session, None if upgrade else current or state.inherited_target(stack), upgrade)
        checked(stack, target.versions)
        model.write(destination, lock.with_target(target))
        progress.say(f"wrote {destination}")
        return target


def _resolve(stack: Stack, session: Session, previous: Target | None, upgrade: bool) -> Target:
    from kiln.base import facts
    from kiln.lock.resolve import resolve

    def read_base() -> Base:
        same_base = previous and previous.inputs["base"] == state.inputs_of(stack)["base"]
        # A parent that was locked where no registry answered says nothing of this site.
        borrowed = previous and previous.base.kind == "bootstrap" and state.locked_target(stack) is None
        if previous and same_base and not borrowed and not images.has_moved(stack, previous.base, session.engine):
            return previous.base
        return images.describe(stack, session.engine, refresh=upgrade)

    def read_extras(base: Base, names: list[str]) -> dict[str, list[str]]:
        image = images.obtain(stack, base, session.engine(), exactly=True).image
        return facts.extras(session.engine(), image, stack, base, names)

    with progress.step(f"lock {stack.id} for {stack.platform}"):
        return resolve(stack, session.site, read_base, previous, read_extras)
