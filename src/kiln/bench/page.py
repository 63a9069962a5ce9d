"""Results as one HTML page: inline SVG, no script, nothing fetched."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import jinja2

from kiln.bench import table
from kiln.bench.results import Measurement, Results, Row
from kiln.util import resources

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 260, 150, 58, 242, 10, 126


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    spread: float
    label: str
    regressed: bool


@dataclass(frozen=True)
class Plot:
    title: str
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]
    series: list[list[Point]]  # one for each image


def render(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sections = []
    for workload, group in groupby(results.rows, lambda row: row.case.workload):
        rows = list(group)
        modes = [list(same) for _, same in groupby(rows, lambda row: row.case.mode)] if len(rows) > 1 else []
        plots = [_time_plot(same) for same in modes] + [_memory_plot(same, results.threshold) for same in modes]
        sections.append((workload, rows, [plot for plot in plots if plot]))
    return environment.get_template("bench.html.j2").render(
        results=results,
        sections=sections,
        table=table,
        frame={"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM},
    )


def _time_plot(rows: list[Row]) -> Plot | None:
    slower = [bool(row.time and row.time.change == "slower") for row in rows]
    return _plot("time", rows, lambda each: (each.seconds, each.noise or 0), table.duration, slower)


def _memory_plot(rows: list[Row], threshold: float) -> Plot | None:
    grew = [row.memory_growth(threshold) > 0 for row in rows]
    return _plot("peak memory", rows, lambda each: (each.peak_bytes, 0), table.memory, grew)


def _plot(
    quantity: str,
    rows: list[Row],
    read: Callable[[Measurement], tuple[float | None, float]],
    show: Callable[[float], str],
    regressed: list[bool],
) -> Plot | None:
    values = [value for row in rows for value, _ in map(read, row.measurements) if value is not None]
    if not values:
        return None
    highest = max(values) or 900  # an op that works in place needs no memory
    step = _round_step(highest / 4)
    steps = math.ceil(highest * 1.02 / step)
    scale = (BOTTOM - TOP) / (step * steps)
    xs = [LEFT + 12 + (RIGHT - LEFT - 24) * index / max(len(rows) - 1, 1) for index in range(len(rows))]
    series = []
    for side in range(len(rows[0].measurements)):
        points = []
        for x, row, worse in zip(xs, rows, regressed, strict=True):
            value, noise = read(row.measurements[side])
            if value is not None:
                y = BOTTOM - value * scale
                spread = min(value * noise * scale, y - TOP, BOTTOM - y)
                points.append(Point(x, y, spread, f"{row.case}: {show(value)}", worse and side == 1))
        series.append(points)
    return Plot(
        f"{rows[0].case.mode}: {quantity} by {rows[0].case.unit}",
        [(x, row.case.size) for x, row in zip(xs, rows, strict=True)],
        [(BOTTOM - step * n * scale, show(step * n) if n else "0") for n in range(steps + 1)],
        series,
    )


def _round_step(least: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(least))
    return next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= least)
