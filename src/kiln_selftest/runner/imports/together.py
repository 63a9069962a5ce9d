"""Modules that import alone, and not in one process."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from kiln_selftest.runner.imports.interpreter import Failure, Interpreter, Step


@dataclass(frozen=True)
class Conflict:
    step: Step
    rival: Step  # the last of those that must come before it for it to fail
    failure: Failure
    passes_first: bool  # all is well if it comes before the others


def conflicts(steps: list[Step], interpreter: Interpreter) -> Iterator[Conflict]:
    """One process if there is none. Each conflict costs a few more, to find who is party to it."""
    steps = list(steps)
    while len(steps) > 1 and (attempt := interpreter.run(steps)).failure:
        index = attempt.passed
        if index == len(steps):  # it died on its way out
            index = _shortest_failing(steps, [], attempt.failure, interpreter) - 1
        before, step = steps[:index], steps.pop(index)
        rival = before[_shortest_failing(before, [step], attempt.failure, interpreter) - 1] if before else step
        passes_first = bool(before) and not interpreter.run([step, *before]).failure
        yield Conflict(step, rival, attempt.failure, passes_first)


def _shortest_failing(steps: list[Step], last: list[Step], failure: Failure, interpreter: Interpreter) -> int:
    """How many of the steps it takes to fail. With all of them it is known to, and a hang is too slow to search for."""
    if failure.hung:
        return len(steps)
    counts = range(1, len(steps))
    return 1 + bisect_left(counts, True, key=lambda count: bool(interpreter.run([*steps[:count], *last]).failure))
