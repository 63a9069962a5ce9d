"""The search alone, against an oracle that knows which mixes fail."""

import random
from itertools import combinations

import pytest

from kiln.upgrade import search
from kiln.upgrade.search import Mix

MOVES = [("wheel", f"lib{number:02}") for number in range(30)]


class World:
    """A mix fails if it holds all of some fault, and cannot be resolved if it holds all of some conflict."""

    def __init__(self, *faults, needs=None, conflicts=()):
        self.faults, self.needs, self.conflicts, self.trials = faults, needs or {}, conflicts, []

    def search(self, moves=MOVES):
        return search.largest_passing(Mix(moves), search.Oracle(self.closure, self.resolves, self.test))

    def closure(self, move):
        return Mix([move]).union(self.needs.get(move, ()))

    def resolves(self, mix):
        return all(self.closure(move) <= mix for move in mix) and not any({*each} <= mix for each in self.conflicts)

    def test(self, mix, checks):
        assert self.resolves(mix)
        self.trials.append((mix, checks))
        failing = {f"check-{number}": "" for number, fault in enumerate(self.faults) if {*fault} <= mix}
        return {check: "" for check in failing if checks is None or check in checks}


def test_an_upgrade_that_passes_takes_one_trial():
    world = World()
    assert world.search() == (Mix(MOVES), []) and len(world.trials) == 1


def test_any_one_culprit_among_30_takes_at_most_8_trials():
    for culprit in MOVES:
        world = World([culprit])
        mix, (hold,) = world.search()
        assert (mix, hold.culprits, hold.partners) == (Mix(MOVES) - {culprit}, {culprit}, set())
        assert len(world.trials) <= 8
        assert [checks is None for _, checks in world.trials] == [True, *[False] * (len(world.trials) - 2), True]


def test_of_any_pair_among_30_one_is_held_and_the_other_named_within_20_trials():
    for pair in combinations(MOVES, 2):
        world = World(pair)
        mix, (hold,) = world.search()
        assert len(mix) == 29 and hold.culprits | hold.partners == {*pair} and len(world.trials) <= 20


def test_what_needs_a_culprit_is_held_with_it_and_what_it_needs_is_not():
    first, second, third, fourth = MOVES[3], MOVES[11], MOVES[20], MOVES[28]
    needs = {first: [second, third, fourth], second: [third, fourth], third: [second, fourth]}
    mix, (hold,) = World([third], needs=needs).search()
    assert (hold.culprits, hold.dependents, len(mix)) == ({second, third}, {first}, 27)


def test_a_mix_that_cannot_be_resolved_is_not_tested_and_not_blamed():
    mix, holds = World([MOVES[9]], conflicts=[[MOVES[2], MOVES[25]]]).search()
    assert [(hold.culprits, dict(hold.failures)) for hold in holds] == [
        ({MOVES[25]}, {}),
        ({MOVES[9]}, {"check-0": ""}),
    ]
    assert len(mix) == 28


def test_the_search_steps_round_mixes_that_cannot_be_resolved():
    world = World([MOVES[22]])
    world.resolves = lambda mix: len(mix) not in (15, 16, 17)
    assert world.search()[0] == Mix(MOVES) - {MOVES[22]}


@pytest.mark.parametrize("moves", [MOVES, []], ids=["some", "none"])
def test_nothing_is_blamed_where_the_old_lock_fails(moves):
    with pytest.raises(search.OldLockFails):
        World([]).search(moves)


def test_the_result_has_passed_and_no_held_upgrade_could_join_it():
    chance = random.Random(0)
    for _ in range(200):
        culprits = chance.sample(MOVES, 9)
        faults = [culprits[:1], culprits[1:3], culprits[3:6], culprits[6:7]]
        world = World(*chance.sample(faults, chance.randint(1, 4)))
        mix, _ = world.search()
        assert world.trials[-1] == (mix, None) and not world.test(mix, None)
        assert all(world.test(mix | {held}, None) for held in Mix(MOVES) - mix)
