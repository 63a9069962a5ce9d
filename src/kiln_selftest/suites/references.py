"""References in plain Python floats, which share no code and no library with torch."""

import math

Matrix = list[list[float]]

# For samplers to draw from: uneven, not summing to one, and with zeros at both ends and inside.
WEIGHTS = [0.0, 3.0, 1.0, 0.0, 0.25, 8.0, 2.0, 0.5, 0.0]


def matmul(left: Matrix, right: Matrix) -> Matrix:
    columns = list(zip(*right, strict=True))
    return [[math.fsum(a * b for a, b in zip(row, column, strict=True)) for column in columns] for row in left]


def softmax(row: list[float]) -> list[float]:
    peak = max(row)
    weights = [math.exp(value - peak) for value in row]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def causal_attention(query: Matrix, key: Matrix, value: Matrix) -> Matrix:
    scale = len(query[0]) ** -0.5
    scores = matmul(query, [list(column) for column in zip(*key, strict=True)])
    rows = [softmax([score * scale for score in row[: n + 1]]) for n, row in enumerate(scores)]
    return [matmul([weights], value[: len(weights)])[0] for weights in rows]


def assert_drawn_from(draws: list[int], weights: list[float]) -> None:
    """Pearson's test, at a level that a sound sampler fails about once in a billion seeds."""
    possible = [index for index, weight in enumerate(weights) if weight > 0]
    impossible = sorted(set(draws) - set(possible))
    assert not impossible, f"drew {impossible}, which have no weight"
    expected = {index: len(draws) * weights[index] / math.fsum(weights) for index in possible}
    statistic = math.fsum((draws.count(index) - count) ** 2 / count for index, count in expected.items())
    spread = 2 / (9 * (len(possible) - 1))
    limit = (len(possible) - 1) * (1 - spread + 6 * math.sqrt(spread)) ** 3  # Wilson-Hilferty, 6 sigma
    assert statistic < limit, f"the draws do not follow the weights: chi-square {statistic:.0f} > {limit:.0f}"
