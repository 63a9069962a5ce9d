"""Generated text and transcripts: when other words are still the same answer."""

import math
import re
from typing import NamedTuple

MOST_WORD_ERROR = 0.1
# Logits reach about 20, so a relative error in them moves a logprob by 20 times as much.
LOGIT_SCALE = 20

_UNLIKELY = -5  # below this logprob, rounding moves a choice as far as a fault does
_WORD = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"
)  # Chinese and Japanese by character


class Step(NamedTuple):
    token: str
    top: dict[str, float]  # the logprobs of the best choices

    def behind(self, token: str) -> float:
        """How far a token is behind the best. One that is not listed is at least as far as the last that is."""
        return max(self.top.values()) - self.top.get(token, min(self.top.values()))


class Parting(NamedTuple):
    fault: str = ""
    at_a_tie: bool = False  # all that follows may then differ


def compare_steps(expected: list[Step], actual: list[Step], tolerance: float) -> Parting:
    limit = tolerance * LOGIT_SCALE
    penalty = max((step.behind(step.token) for step in expected), default=0)  # nothing, if decoding is greedy
    may_have_parted = False
    for number, (old, new) in enumerate(zip(expected, actual, strict=False), 1):
        fault = _fault(number, old, new, limit, penalty)
        if fault and not may_have_parted:
            return Parting(fault)
        if fault or old.token != new.token:
            return Parting(at_a_tie=True)
        # All tokens that are part of a character print alike, so a tie between two of them does not show.
        may_have_parted |= "\ufffd" in old.token and math.exp(old.top.get(old.token, 0)) * (1 + math.exp(-limit)) < 1
    return Parting(f"it has {len(actual)} tokens, not {len(expected)}" * (len(expected) != len(actual)))


def _fault(number: int, old: Step, new: Step, limit: float, penalty: float) -> str:
    if old.token == new.token:
        likely = [each for each in old.top if each in new.top and (each == old.token or old.top[each] > _UNLIKELY)]
        drift, token = max(((abs(old.top[each] - new.top[each]), each) for each in likely), default=(0, ""))
        return f"at token {number}, the logprob of {token!r} is off by {drift:.2g} (limit {limit:.2g})" * (
            drift > limit
        )
    said = f"token {number} is {new.token!r}, not {old.token!r}"
    if len(old.top) > 1 and not (new.token in old.top and old.token in new.top):
        return f"{said}, and the two are not among each other's top choices (limit {limit:.2g} in logprob)"
    gap = max(old.behind(new.token), new.behind(old.token), abs(max(old.top.values()) - max(new.top.values())))
    return f"{said}, and their logprobs are {gap:.2g} apart (limit {limit:.2g})" * (gap > limit + penalty)


def word_error(expected: str, actual: str) -> float:
    """The share of words to add, drop or change. Case and punctuation do not count."""
    old, new = (_WORD.findall(text.casefold()) for text in (expected, actual))
    edits = list(range(len(new) + 1))
    for row, word in enumerate(old, 1):
        above, edits = edits, [row]
        for column, other in enumerate(new):
            edits.append(min(above[column] + (word != other), above[column + 1] + 1, edits[-1] + 1))
    return edits[-1] / max(len(old), 1)
