"""A new entry for a lock: its base, its debs and its wheels, each kept from the previous one where it can be."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from kiln.base import inspect, select
from kiln.build import foundation, os_lock, source_wheels
from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Os, Package, Target
from kiln.lock import freshness, upgrades
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import Finding, Unavailable


@dataclass(frozen=True)
class Refresh:
    stack: Stack
    session: Session
    current: Target | None  # the stack's own entry
    upgrade: bool
    upgraded: Collection[str]
    with_debs: bool

    def target(self, *, resolves: bool) -> Target:
        """Unless it `resolves`, or is to upgrade one, it keeps the current wheels."""
        wheels, debs = self._names
        target = self.current if self.current and not (resolves or wheels) else self._resolved()
        target = replace(target, base=self._system.base, os=self._system.os)
        upgrades.report(self.stack, wheels, self._previous, target)
        upgrades.report_debs(debs, self._system.known, self._previous, target)
        return self._dated(target)

    def _dated(self, target: Target) -> Target:
        """The date moves only with something else."""
        if target.os is None:
            return target
        today = os_lock.today()
        earlier = self.current.os.date if self.current and self.current.os else today
        unmoved = replace(target, os=replace(target.os, date=earlier))
        return unmoved if unmoved == self.current else replace(target, os=replace(target.os, date=today))

    @cached_property
    def _previous(self) -> Target | None:
        return None if self.upgrade else self.current or freshness.inherited_target(self.stack)

    @cached_property
    def _names(self) -> tuple[set[str], set[str]]:
        return upgrades.sort(self.stack, self.upgraded, self._previous)

    def _base(self) -> Base:
        previous, stack = self._previous, self.stack
        same_base = previous and freshness.has_same_base(stack, previous)
        # A parent that was locked where no registry answered says nothing of this site.
        borrowed = previous and previous.base.kind == "bootstrap" and self.current is None
        if previous and same_base and not borrowed and not select.has_moved(stack, previous.base, self.session.engine):
            return previous.base
        return select.describe(stack, self.session.engine, refresh=self.upgrade)

    @cached_property
    def _system(self) -> os_lock.Locked:
        stack, base, (_, debs) = self.stack, self._base(), self._names
        earlier = self._previous.os if self._previous and self._previous.base == base else None
        if not self.with_debs:
            return os_lock.Locked(base, None)
        if earlier and earlier.apt == stack.base.apt and not debs:
            return os_lock.Locked(base, earlier)
        if not (stack.base.apt or earlier or debs or base.kind == "bootstrap"):
            return os_lock.Locked(base, Os([], os_lock.today()))
        try:
            return os_lock.lock(stack, base, self.session.engine(), earlier, debs, anew=self.upgrade or bool(debs))
        except Unavailable as error:
            if (self.current and self.current.os) or error.rule in ("engine.lost", "disk.full"):
                raise
            if not debs and (brought := os_lock.from_bundle(stack, base)):
                return os_lock.Locked(base, brought)
            progress.report(Finding("note", "os.not-asked", f"cannot lock the debs: {error}", error.findings[0].fix))
            return os_lock.Locked(base, None)

    def _resolved(self) -> Target:
        from kiln.lock.resolve import InEngine, resolve  # slow to import

        stack, engine = self.stack, self.session.engine

        def read_extras(base: Base, names: list[str]) -> dict[str, list[str]]:
            return inspect.extras(
                engine(), select.obtain(stack, base, engine(), exactly=True).image, stack, base, names
            )

        def build_wheel(target: Target, source: Package) -> Path:
            on = foundation.lay(stack, replace(target, os=self._system.os), engine())
            return source_wheels.wheel_of(on, source, engine())

        with progress.step(f"lock {stack.id} for {stack.platform}"):
            in_engine = InEngine(read_extras, build_wheel)
            return resolve(
                stack, self.session.site, lambda: self._system.base, self._previous, in_engine, self._names[0]
            )
