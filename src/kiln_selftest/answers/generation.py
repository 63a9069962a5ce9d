"""Generated text and transcripts: when other words are still the same answer."""

import re
from typing import NamedTuple

MOST_WORD_ERROR = 0.1
# Logits reach about 20, so a relative error in them moves a logprob by 20 times as much.
LOGIT_SCALE = 20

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
    for number, (old, new) in enumerate(zip(expected, actual, strict=False), 1):
        if old.token != new.token:
            said = f"token {number} is {new.token!r}, not {old.token!r}"
            if len(old.top) > 1 and not (new.token in old.top and old.token in new.top):
                return Parting(f"{said}, and the two are not among each other's top {len(old.top)} choices")
            gap = max(old.behind(new.token), new.behind(old.token), abs(max(old.top.values()) - max(new.top.values())))
            if gap > limit + penalty:
                return Parting(f"{said}, and their logprobs are {gap:.2g} apart (limit {limit:.2g})")
            return Parting(at_a_tie=True)
        if (drift := abs(old.top.get(old.token, 0) - new.top.get(new.token, 0))) > limit:
            return Parting(f"the logprob of token {number}, {old.token!r}, is off by {drift:.2g} (limit {limit:.2g})")
    if len(expected) != len(actual):
        return Parting(f"it has {len(actual)} tokens, not {len(expected)}")
    return Parting()


def word_error(expected: str, actual: str) -> float:
    """The share of words to add, drop or change. Case and punctuation do not count."""
    old, new = (_WORD.findall(text.casefold()) for text in (expected, actual))
    edits = list(range(len(new) + 1))
    for row, word in enumerate(old, 1):
        above, edits = edits, [row]
        for column, other in enumerate(new):
            edits.append(min(above[column] + (word != other), above[column + 1] + 1, edits[-1] + 1))
    return edits[-1] / max(len(old), 1)
