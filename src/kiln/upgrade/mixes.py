"""What can move in a lock's entry, and the entries in which only some of that has moved."""

import dataclasses
import datetime
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from kiln.base import select
from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Package, Target
from kiln.inputs import debs, models, python, wheels
from kiln.inputs.job import Job
from kiln.lock import siblings
from kiln.lock.upgrades import releases
from kiln.stack.model import Stack
from kiln.stack.schema import PUBLIC
from kiln.store import hub
from kiln.store.indexes import Indexes
from kiln.upgrade.cooldown import Cooldown
from kiln.upgrade.search import Mix, Move
from kiln.util.errors import Refused

_BASE: Move = "base", "base"


class Entry:
    """One of a lock's targets, with the stack as it is loaded for that vendor, chip and platform."""

    def __init__(self, stack: Stack, old: Target, session: Session, cooldown: Cooldown) -> None:
        self.stack, self.old, self.session, self.cooldown = stack, old, session, cooldown
        self.indexes = Indexes(stack, session.site)
        self._allowed: set[str] = set()  # the files that the cooldown has let through

    def __str__(self) -> str:
        return siblings.name_of(self.stack)

    def following(self, before: Target, after: Target) -> Target:
        """What it shares with another entry goes where that entry's went. Its base and its debs are its own."""
        shared = {(each.name, each.release) for each in (*before.packages, *before.source_inputs)}
        theirs = {each.name: each for each in (*after.packages, *after.source_inputs)}
        own = (each for each in (*self.old.packages, *self.old.source_inputs) if (each.name, each.release) in shared)
        pairs = [(each, theirs[each.name]) for each in own if each.name in theirs and self.can_move(each)]
        chosen = {mine.name: mine if mine.release == other.release else other for mine, other in pairs}
        moved_models = dict(zip(map(str, before.models), after.models, strict=True))
        target = replace(self.old, models=[moved_models.get(str(each), each) for each in self.old.models])
        return debs.dated(self.with_wheels(target, chosen, after.packages), self.old)

    def can_move(self, package: Package) -> bool:
        return bool(package.commit) or (package.index == PUBLIC and package.name not in self.stack.dependencies.pins)

    def with_wheels(self, target: Target, chosen: Mapping[str, Package], known: Collection[Package] = ()) -> Target:
        """It gets exactly the `chosen` releases. The others stay if they can, and new ones are taken from `known`."""
        names = {each.name for each in self.old.packages}
        added = [each for each in known if each.name not in names and self.can_move(each)]
        previous = replace(
            self.old,
            packages=[*(chosen.get(each.name, each) for each in self.old.packages), *added],
            source_inputs=[chosen.get(each.name, each) if each.url else each for each in self.old.source_inputs],
        )
        return self.resolved(
            target, previous, [f"{name}=={each.version}" for name, each in chosen.items() if not each.url]
        )

    def resolved(self, target: Target, previous: Target, constraints: list[str]) -> Target:
        """The resolver is told of each release that proves too young, since its own cut-off fails on undated files."""
        while True:
            asked = self.stack.dependencies
            asked = dataclasses.replace(asked, constraints=[*asked.constraints, *constraints])
            job = Job(dataclasses.replace(self.stack, dependencies=asked), self.session, previous)
            found = wheels.resolve(job, target)
            new = [each for each in found.packages if self._is_new(each) and self.can_move(each)]
            young = [each for each in new if not (each.url or self.cooldown.allows_package(each, self.indexes))]
            self._allowed |= {each.sha256 for each in new if each not in young}
            if not young:
                return found
            constraints = [*constraints, *(f"{each.name}!={each.version}" for each in young)]

    def _is_new(self, package: Package) -> bool:
        """Not a file that a locked release has gained since: the lock keeps its own file of that release."""
        return package.sha256 not in self._allowed and self.old.versions.get(package.name) != package.version


class Mixes:
    """The first entry leads: its newest releases are the moves, and the others follow it."""

    def __init__(self, entries: list[Entry], vulnerable: Collection[str], *, move_models: bool) -> None:
        self.entries, self._lead, old = entries, entries[0], entries[0].old
        self.needs, self.targets, self._system = cache(self._needs), cache(self._targets), cache(self._with_system)
        self._base = self._newest_base()
        self.newest = self._newest_wheels(self._system(self._movable_debs(vulnerable)))
        if move_models:
            self.newest = models.resolve(self._job([*self._movable_models()]), self.newest)
        self.before, self.after = releases(old), releases(replace(self.newest, base=self._base))
        self.moves = Mix(key for key in self.before.keys() & self.after.keys() if self.before[key] != self.after[key])
        self._lead.cooldown.undated |= _names(self.moves, "deb") if self._lead.cooldown.days else set()

    def _needs(self, move: Move) -> Mix:
        kind, name = move
        debs_moved = Mix(each for each in self.moves if each[0] == "deb")
        if move == _BASE:  # a new base gets the day's debs
            return debs_moved | {move}
        if kind == "deb" and (system := self.newest.os):
            source = {deb.name: deb.source_name for deb in system.installed.values()}
            return Mix(each for each in debs_moved if source.get(each[1]) == source.get(name))
        with suppress(Refused):
            if kind == "wheel":
                alone = self._lead.with_wheels(self._lead.old, self._chosen({name}), self.newest.packages)
                return self._moved_in(alone) | {move}
        return Mix([move])

    def _targets(self, mix: Mix) -> list[Target] | None:
        """One for each entry; None if the mix cannot be resolved for them all."""
        lead, old = self._lead, self._lead.old
        if not mix:
            return [each.old for each in self.entries]
        taken = {each.name: each for each in self.newest.models if ("model", each.name) in mix}
        staying = {each.name: each for each in old.packages if lead.can_move(each)}
        try:
            target = self._system(None if _BASE in mix else frozenset(_names(mix, "deb")))
            if _BASE not in mix and self._moved_in(target) - mix:
                return None
            target = replace(target, models=[taken.get(each.name, each) for each in old.models])
            target = lead.with_wheels(target, staying | self._chosen(_names(mix, "wheel")), self.newest.packages)
            return [debs.dated(target, old), *(each.following(old, target) for each in self.entries[1:])]
        except Refused:
            return None

    def _chosen(self, names: Collection[str]) -> dict[str, Package]:
        """What a source's build takes from git moves with that source."""
        every = (*self.newest.packages, *self.newest.source_inputs)
        return {each.name: each for each in every if (each.owner or each.name) in names}

    def _moved_in(self, target: Target) -> Mix:
        now = releases(target)
        return Mix(move for move in self.moves if now.get(move, self.before[move]) != self.before[move])

    def _job(self, upgraded: Collection[str]) -> Job:
        return Job(
            self._lead.stack,
            self._lead.session,
            self._lead.old,
            is_own=True,
            upgraded=frozenset(upgraded),
            with_debs=bool(self._lead.old.os),
        )

    def _with_system(self, upgraded_debs: frozenset[str] | None) -> Target:
        """The old base with these debs upgraded; for None, the new base."""
        base = self._base if upgraded_debs is None else self._lead.old.base
        target = debs.resolve(self._job(upgraded_debs or ()), replace(self._lead.old, base=base))
        return python.resolve(self._job(()), target)

    def _movable_debs(self, vulnerable: Collection[str]) -> frozenset[str]:
        """A registry's base brings the vendor's SDK, so its own debs move only with it, or for a security fix."""
        system, pinned = self._lead.old.os, {line.rpartition("=")[0] for line in self._lead.stack.base.apt}
        names = {*system.installed, *(name for name in vulnerable if name in system.packages)} if system else set()
        return frozenset(names - pinned)

    def _movable_models(self) -> Iterator[str]:
        lead = self._lead
        for model in lead.old.models:
            if model.hub_name:
                commit, time = hub.head(
                    model.hub_name, lead.stack.service.models[model.name].revision, lead.session.site
                )
                if commit != model.revision and lead.cooldown.allows(model.name, commit[:12], time):
                    yield model.name

    def _newest_base(self) -> Base:
        """An adopted image's packages are pins."""
        stack, session, old = self._lead.stack, self._lead.session, self._lead.old.base
        if old.kind != "registry" or stack.base.adopt:
            return old
        base = select.describe(stack, session, refresh=True)
        if base.kind != "registry" or base.digest == old.digest:
            return old
        created = select.obtain(stack, base, session.engine()).details["Created"]
        published = datetime.datetime.fromisoformat(f"{created[:19]}+00:00")
        return base if self._lead.cooldown.allows("base", base.digest or "", published) else old

    def _newest_wheels(self, target: Target) -> Target:
        lead, old = self._lead, self._lead.old

        def advanced(packages: list[Package]) -> list[Package]:
            return [lead.cooldown.on_branch(each, lead.indexes) if each.commit else each for each in packages]

        free = {each.name for each in old.packages if lead.can_move(each) and not each.url}
        previous = replace(
            old,
            packages=advanced([each for each in old.packages if each.name not in free]),
            tools=[each for each in old.tools if each.name not in free],  # or the image's copy would stay with it
            source_inputs=advanced(old.source_inputs),
        )
        return lead.resolved(target, previous, [])


def _names(mix: Mix, kind: str) -> set[str]:
    return {move[1] for move in mix if move[0] == kind}
