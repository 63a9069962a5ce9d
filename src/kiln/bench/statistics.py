"""From noisy samples to a judgement.

Other work on the machine only ever adds time, so a case's time is the first quartile of its samples,
not their mean. Intervals come from resampling whole rounds, which keeps each pair together.
"""

import random
from collections.abc import Callable, Sequence

from kiln.bench.results import Change, Comparison

_RESAMPLES = 400


def typical(samples: Sequence[float]) -> float:
    return sorted(samples)[len(samples) // 4]


def noise(samples: Sequence[float]) -> float:
    low, high = _interval(len(samples), lambda rounds: typical([samples[n] for n in rounds]))
    return (high - low) / 2 / typical(samples)


def compare(old: Sequence[float], new: Sequence[float], threshold: float) -> Comparison:
    def ratio_in(rounds: Sequence[int]) -> float:
        return typical([new[n] for n in rounds]) / typical([old[n] for n in rounds])

    ratio = ratio_in(range(len(old)))
    low, high = _interval(len(old), ratio_in)
    limit, margin = 1 + threshold, 1 + threshold / 2
    change: Change = "unsure"
    if ratio > limit and low > margin:
        change = "slower"
    elif ratio < 1 / limit and high < 1 / margin:
        change = "faster"
    elif high <= limit:
        change = "same"
    return Comparison(ratio, low, high, change)


def _interval(count: int, statistic: Callable[[list[int]], float]) -> tuple[float, float]:
    draw = random.Random(0)
    values = sorted(statistic(draw.choices(range(count), k=count)) for _ in range(_RESAMPLES))
    return values[_RESAMPLES // 40], values[-1 - _RESAMPLES // 40]
