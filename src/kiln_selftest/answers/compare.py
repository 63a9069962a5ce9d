"""Two replies, compared part by part, each part by its kind."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kiln_selftest.answers import generation, media, replies
from kiln_selftest.answers.replies import STEPS, Reply

TOLERANCE = 0.03
VECTOR = 16  # numbers. Fewer are scores, each of which may be near zero by chance
EXACT_FROM = 1e9  # so large a number is a time or an id

_STRICTER = 10  # the tolerance leaves room for bfloat16 and another vendor, which not every comparison needs
_MEDIA_FACTOR = 3
_SCORE = re.compile(r"(?i)score|prob|confidence|logit|similarity|distance")
_LABEL = re.compile(r"(?i)(label|class|pred)[^.]*$")
# What changes with the text, once two generations have parted at a near tie.
_FOLLOWS_TEXT = {"finish_reason", "stop_reason", "completion_tokens", "output_tokens", "total_tokens"}


@dataclass(frozen=True)
class Difference:
    place: str
    text: str
    is_wording: bool = False  # another text or label, which a near tie inside the model would explain
    is_slight: bool = False  # probabilities whose logarithms are within the limit, which half precision would explain

    @property
    def key(self) -> str:
        """The JSON key by which it could be ignored."""
        return re.sub(r"\[\d*\]|\.\$\w+", "", self.place).rpartition(".")[2]

    def __str__(self) -> str:
        place = re.sub(r"\.\$\w+", "", self.place).lstrip(".")
        return f"{place if place[:1].isalpha() else f'the reply{place}'}: {self.text}"


@dataclass
class Comparison:
    tolerance: float = TOLERANCE
    scales: Mapping[str, float] = field(default_factory=dict)
    is_transcript: bool = False
    needs_logprobs: bool = True  # if the reference has them
    differences: list[Difference] = field(default_factory=list)
    uncompared: list[str] = field(default_factory=list)
    largest: float = 0.0  # relative error
    has_tie: bool = False

    def of(self, expected: Reply, actual: Reply) -> "Comparison":
        result = replace(self, differences=[], uncompared=[])
        if expected.status != actual.status:
            result._differ("", f"its status is {actual.status}, not {expected.status}: {_brief(actual.body)}")
        elif place := replies.place_of_nan(actual.body):
            result.differences.append(Difference(place, "it holds a NaN or an infinity"))
        else:
            result._walk(expected.body, actual.body, "")
        if result.has_tie:
            result.differences = [each for each in result.differences if each.key not in _FOLLOWS_TEXT]
        return result

    @property
    def strictly(self) -> "Comparison":
        return replace(self, tolerance=self.tolerance / _STRICTER)

    @property
    def differs_in_wording_only(self) -> bool:
        rest = [each for each in self.differences if each.key not in _FOLLOWS_TEXT]
        return bool(rest) and all(each.is_wording for each in rest)

    def _differ(self, place: str, text: str, *, is_wording: bool = False) -> None:
        self.differences.append(Difference(place, text, is_wording))

    def _walk(self, old: Any, new: Any, place: str) -> None:
        if isinstance(old, dict) and isinstance(new, dict):
            self._objects(old, new, place)
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new):
                self._differ(place, f"it has {len(new)} items, not {len(old)}")
            elif _are_measures(old, new, place):
                self._numbers(old, new, place)
            elif _is_batch(old, new) or not self._as_ranking(old, new, place):
                for number, pair in enumerate(zip(old, new, strict=True)):
                    self._walk(*pair, f"{place}[{number}]")
        elif _are_measures([old], [new], place):
            self._numbers([old], [new], place)
        elif old == new and isinstance(old, bool) == isinstance(new, bool):
            pass
        elif isinstance(old, str) and isinstance(new, str):
            self._texts(old, new, place)
        else:
            is_label = type(old) is type(new) and bool(_LABEL.search(place))
            self._differ(place, f"it is {_brief(new)}, not {_brief(old)}", is_wording=is_label)

    def _objects(self, old: dict[str, Any], new: dict[str, Any], place: str) -> None:
        if media.OPAQUE in old and old == new:
            self.uncompared.append(str(Difference(place, old[media.OPAQUE])))
            return
        settled = self._settled_by_logprobs(old, new, place) | self._settled_by_scores(old, new, place)
        for key in (key for key in old | new if key not in settled):
            self._walk(old.get(key), new.get(key), f"{place}.{key}")

    def _settled_by_logprobs(self, old: dict[str, Any], new: dict[str, Any], place: str) -> set[str]:
        found = [each.get("logprobs") for each in (old, new)]
        if not all(isinstance(each, dict) and STEPS in each for each in found):
            return set() if self.needs_logprobs else {"logprobs"}
        expected, actual = ([generation.Step(*step) for step in each["logprobs"][STEPS]] for each in (old, new))
        parting = generation.compare_steps(expected, actual, self.tolerance)
        if parting.fault:
            self._differ(f"{place}.logprobs", parting.fault)
        self.has_tie |= parting.at_a_tie
        return {*old, *new} if parting.fault or parting.at_a_tie else {"logprobs"}

    def _settled_by_scores(self, old: dict[str, Any], new: dict[str, Any], place: str) -> set[str]:
        """Labels that stand beside their scores, and change where those nearly tie."""
        for key in (key for key in old if _SCORE.search(key) and key in new):
            before, after = (_scores(each[key]) for each in (old, new))
            if not before or len(before) != len(after):
                continue
            changed = [name for name in old if name != key and name in new and old[name] != new[name]]
            lists = [name for name in changed if _are_labels(old[name], new[name], len(before))]
            labels = {name for name in changed if _are_labels([old[name]], [new[name]], 1)}
            if len(before) == 1:  # of two classes, the other has the rest
                return labels if all(0 <= each - 0.5 <= self.tolerance for each in before + after) else set()
            if lists and _LABEL.search(lists[0]) and _are_winners(before):
                return set()
            if lists and _is_sorted(before):
                ranked = (list(map(list, zip(each[lists[0]], _scores(each[key]), strict=True))) for each in (old, new))
                return {key, *lists} if self._as_ranking(next(ranked), next(ranked), f"{place}.{key}") else set()
            orders = [sorted(range(len(each)), key=each.__getitem__, reverse=True) for each in (before, after)]
            reordered = {name for name in lists if [old[name], new[name]] == orders}
            return reordered | (labels if orders[0][0] != orders[1][0] else set())
        return set()

    def _as_ranking(self, old: list[Any], new: list[Any], place: str) -> bool:
        """Each item is held to its own score, wherever it stands. So only near ties can change places."""
        before, after = _ranking(old), _ranking(new)
        if len(old) < 2 or not (before and after and _is_sorted([score for score, _ in before.values()])):
            return False
        scores = [[score for score, _ in each.values()] for each in (before, after)]
        if not _is_sorted(scores[1]) or (scores[0][0] - scores[0][-1]) * (scores[1][0] - scores[1][-1]) < 0:
            self._differ(place, f"it is not in the order of its scores: {_brief(scores[1])}")
        for name in before | after:
            if name in before and name in after:
                self._walk(before[name][1], after[name][1], f"{place}[{list(after).index(name)}]")
                continue
            score, cut = (before[name][0], scores[1][-1]) if name in before else (after[name][0], scores[0][-1])
            if _error([cut], [score], _rms(scores[0])) > self.tolerance:
                self._differ(place, f"{name} has {'left' if name in before else 'entered'} it, and not at a near tie")
        if not before.keys() & after.keys():
            self._differ(place, "it has none of the recorded items")
        return True

    def _numbers(self, old: list[float], new: list[float], place: str) -> None:
        is_media = media.SOUND in place or media.PICTURE in place
        limit = self.tolerance * (_MEDIA_FACTOR if is_media else 1)
        error = _error(old, new, self.scales.get(re.sub(r"\[\d+\]", "[]", place), 0))
        self.largest = max(self.largest, error)
        if error > limit:
            values = f"it is {new[0]:.6g}, not {old[0]:.6g}: " if len(old) == 1 else ""
            is_slight = _are_probabilities(old, new) and _drift(old, new) <= limit
            text = f"{values}relative error {_relative_error(old, new):.3g} (limit {limit:g})"
            self.differences.append(Difference(place, text, is_slight=is_slight))

    def _texts(self, old: str, new: str, place: str) -> None:
        start = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
        start = max(min(start, len(new)) - 30, 0)
        said = f"it is {_brief('...' * bool(start) + new[start:])}, not {_brief('...' * bool(start) + old[start:])}"
        error = generation.word_error(old[:5000], new[:5000])
        if not self.is_transcript:
            self._differ(place, f"{said}{f' (word error {error:.2g}, limit 0)' * (' ' in old)}", is_wording=True)
        elif max(error, generation.word_error(old[-5000:], new[-5000:])) > generation.MOST_WORD_ERROR:
            limit = generation.MOST_WORD_ERROR
            self._differ(place, f"{said}: word error {error:.2g} (limit {limit:g})", is_wording=True)


def scales_of(bodies: Iterable[Any]) -> dict[str, float]:
    """The usual size of the scores at each place, over all the replies of one route."""
    found: dict[str, list[float]] = defaultdict(list)
    for place, leaf in (each for body in bodies for each in replies.leaves(body)):
        values = leaf if isinstance(leaf, list) else [leaf]
        if len(values) < VECTOR:
            found[place] += [each for each in values if isinstance(each, float)]
    return {place: _rms(values) for place, values in found.items()}


def _relative_error(old: list[float], new: list[float]) -> float:
    return math.dist(old, new) / (math.hypot(*old) or math.hypot(*new) or 1)


def _error(old: list[float], new: list[float], scale: float) -> float:
    """The relative error, or less where a probability or a score near zero would inflate it."""
    apart, error = math.dist(old, new), _relative_error(old, new)
    if _are_probabilities(old, new):
        return min(error, max(apart, _drift(old, new)))
    return min(error, apart / (scale * math.sqrt(len(old)))) if scale and len(old) < VECTOR else error


def _are_probabilities(old: list[float], new: list[float]) -> bool:
    is_distribution = len(old) < VECTOR or math.isclose(sum(old), 1, abs_tol=0.02)
    return is_distribution and all(0 <= each <= 1 for each in old + new)


def _drift(old: list[float], new: list[float]) -> float:
    """A model's error is in the logarithms of its probabilities, and hardly shows in the large ones."""
    ratios = ((one + 1e-4) / (other + 1e-4) for one, other in zip(old, new, strict=True))
    return max(abs(math.log(each)) for each in ratios) / generation.LOGIT_SCALE


def _rms(values: list[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values) or 1)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _are_measures(old: list[Any], new: list[Any], place: str) -> bool:
    """Whole numbers are ids and counts, and must be equal; but for pixels, and the bytes of a quantised vector."""
    both = old + new
    if not both or not all(map(_is_number, both)) or (len(old) == 1 and abs(old[0]) >= EXACT_FROM):
        return False
    is_quantised = len(old) >= 4 * VECTOR and all(-128 <= each < 256 for each in both) and "token" not in place
    return any(isinstance(each, float) for each in both) or is_quantised or "box" in place


def _are_labels(old: Any, new: Any, count: int) -> bool:
    is_list = isinstance(old, list) and isinstance(new, list) and len(old) == len(new) == count
    return is_list and all(type(each) in (str, int) for each in old + new)


def _scores(value: Any) -> list[float]:
    values = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return values if all(map(_is_number, values)) else []


def _is_sorted(scores: list[float]) -> bool:
    return scores in (sorted(scores), sorted(scores, reverse=True))


def _are_winners(scores: list[Any]) -> bool:
    """A label with over half the odds has no rival. Several are a batch's, even if their scores are in order."""
    return bool(scores) and all(isinstance(each, float) and 0.5 < each <= 1 for each in scores)


def _is_batch(old: list[Any], new: list[Any]) -> bool:
    """Not if more than labels and scores has changed at some place, as when two search results or detections swap."""
    if not all(isinstance(item, dict) and any(map(_LABEL.search, item)) for item in old + new):
        return False
    rests = [
        [{key: each for key, each in item.items() if not (_LABEL.search(key) or _SCORE.search(key))} for item in items]
        for items in (old, new)
    ]
    scores = [each for item in old for key, each in item.items() if _SCORE.search(key)]
    return rests[0] == rests[1] and _are_winners(scores)


def _ranking(items: list[Any]) -> dict[str, tuple[float, Any]]:
    """Each item's score and itself, by what names it. Empty if this is no list of scored items."""
    found = {}
    for item in items:
        if isinstance(item, dict):
            item = {key: each for key, each in item.items() if key != "rank"}
            scores = [each for key, each in item.items() if _SCORE.search(key) and _is_number(each)]
            name = [each for key, each in sorted(item.items()) if type(each) in (str, int) and not _SCORE.search(key)]
        elif isinstance(item, list) and len(item) == 2:
            scores = [each for each in item if isinstance(each, float)]
            name = [each for each in item if type(each) in (str, int)]
        else:
            return {}
        if not (scores and name):
            return {}
        found[json.dumps(name, ensure_ascii=False)[1:-1]] = (scores[0], item)
    return found if len(found) == len(items) else {}


def _brief(value: Any, limit: int = 120) -> str:
    text = "missing" if value is None else json.dumps(value, ensure_ascii=False)
    return text[:limit] + "..." * (len(text) > limit)
