"""The largest set of upgrades that passes, by bisection. Pure: the caller resolves and tests."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

Move = tuple[str, str]  # a kind of input, and a name
Mix = frozenset[Move]  # these take their new releases, and all else keeps its old one
Failures = Mapping[str, str]  # the detail of each check that failed


@dataclass(frozen=True)
class Oracle:
    needs: Callable[[Move], Mix]  # it, and all that must move with it
    resolves: Callable[[Mix], bool]
    test: Callable[[Mix, Collection[str] | None], Failures]  # with these checks, or with the whole self-test


@dataclass(frozen=True)
class Hold:
    culprits: Mix
    failures: Failures  # empty if they could not be resolved, and so were never tested
    dependents: Mix  # which cannot move without them
    partners: Mix = frozenset()  # the culprits pass without these, which do move


class OldLockFails(Exception):
    def __init__(self, failures: Failures) -> None:
        self.failures = failures


def largest_passing(moves: Mix, oracle: Oracle) -> tuple[Mix, list[Hold]]:
    """The mix that it returns has passed the whole self-test."""
    holds: list[Hold] = []
    while True:
        if not oracle.resolves(moves):
            chain = _chain(moves, oracle)
            good, bad = _bisect(chain, lambda mix: not oracle.resolves(mix))
            culprits, failures, partners = chain[bad] - chain[good], dict[str, str](), Mix()
        elif found := oracle.test(moves, None):
            culprits, failures, partners = _convict(moves, found, oracle)
        else:
            return moves, holds
        dependents = Mix(move for move in moves - culprits if oracle.needs(move) & culprits)
        holds.append(Hold(culprits, failures, dependents, partners))
        moves -= culprits | dependents


def _convict(moves: Mix, failures: Failures, oracle: Oracle) -> tuple[Mix, dict[str, str], Mix]:
    """The culprits, the checks that they fail, and the moves without which they would pass."""
    if not moves:
        raise OldLockFails(failures)
    seen = {moves: failures}

    def fails(mix: Mix) -> bool | None:
        if mix not in seen and oracle.resolves(mix):
            seen[mix] = oracle.test(mix, failures)
        return bool(seen[mix]) if mix in seen else None

    chain = _chain(moves, oracle)
    good, bad = _bisect(chain, fails)
    # Any mix that has passed shows as well as the old lock would that these checks can pass.
    if good == 0 and fails(Mix()):
        raise OldLockFails(seen[Mix()])
    culprits, partners = chain[bad] - chain[good], Mix()
    alone = moves & culprits.union(*map(oracle.needs, culprits))
    if fails(alone) is False:
        without, with_them = _bisect(chain[: good + 1], lambda mix: fails(mix | alone))
        partners = chain[with_them] - chain[without] - alone
    return culprits, dict(seen[chain[bad]]), partners


def _chain(moves: Mix, oracle: Oracle) -> list[Mix]:
    """Mixes from none of the moves to all. What others need comes first, so that each step adds the least it can."""
    steps = sorted((moves & oracle.needs(move) for move in moves), key=lambda step: (len(step), sorted(step)))
    return list(dict.fromkeys(accumulate(steps, Mix.union, initial=Mix())))


def _bisect(chain: Sequence[Mix], is_bad: Callable[[Mix], bool | None]) -> tuple[int, int]:
    """The places of the last good mix and the first bad one. Nothing is known of any that lie between."""
    good, bad = 0, len(chain) - 1
    while True:
        middle = (good + bad) / 2
        for place in sorted(range(good + 1, bad), key=lambda each: abs(each - middle)):
            if (verdict := is_bad(chain[place])) is not None:
                good, bad = (good, place) if verdict else (place, bad)
                break
        else:
            return good, bad
