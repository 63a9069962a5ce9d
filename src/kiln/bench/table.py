"""Results as plain text, and the wording that the HTML page shares with it."""

from kiln.bench.results import Measurement, Results, Row


def duration(seconds: float) -> str:
    return _in_units(seconds * 1e6, ("us", "ms", "s"))


def memory(size: float) -> str:
    return _in_units(size, ("B", "kB", "MB", "GB"))


def _in_units(value: float, units: tuple[str, ...]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.0f} {units[0]}" if value >= 100 else f"{value:.3g} {units[0]}"


def headings(results: Results) -> list[str]:
    if len(results.images) == 1:
        return ["workload", "mode", "size", "through", "time", "noise", "memory", ""]
    return [
        "workload",
        "mode",
        "size",
        "through",
        "old",
        "new",
        "new/old",
        "noise",
        "old memory",
        "new memory",
        "",
    ]


def cells(row: Row, threshold: float) -> list[str]:
    case, measurements = row.case, row.measurements
    providers = " > ".join(dict.fromkeys(each.provider for each in measurements if each.provider))
    if len(measurements) == 1:
        spread = ["" if measurements[0].noise is None else f"{measurements[0].noise:.1%}"]
    else:
        spread = [f"{row.time.ratio:.2f}", f"{row.time.noise:.1%}"] if row.time else ["", ""]
    return [
        case.workload,
        *([case.mode, case.amount] if case.unit else ["", ""]),
        providers,
        *(_time(each) for each in measurements),
        *spread,
        *("" if each.peak_bytes is None else memory(each.peak_bytes) for each in measurements),
        remark(row, threshold),
    ]


def _time(measurement: Measurement) -> str:
    return "failed" if measurement.seconds is None else duration(measurement.seconds)


def remark(row: Row, threshold: float) -> str:
    if regressions := row.regressions(threshold):
        return f"REGRESSION: {', '.join(regressions)}"
    return {"faster": "faster", "unsure": "too noisy to tell"}.get(row.time.change, "") if row.time else ""


def conclusion(results: Results) -> str:
    count = len(results.rows)
    if len(results.images) == 1:
        parts = [f"{count - len(results.broken)} of {count} cases measured"]
    else:
        regressed = sum(bool(row.regressions(results.threshold)) for row in results.rows)
        changes = [row.time.change for row in results.rows if row.time]
        parts = [f"{regressed or 'None'} of {count} cases regressed by more than {results.threshold * 100:g}%"]
        parts += [f"{changes.count('faster')} got faster"] * ("faster" in changes)
        parts += [f"{changes.count('unsure')} too noisy to tell"] * ("unsure" in changes)
    parts += [f"{len(results.broken)} failed to run"] * bool(results.broken)
    return "; ".join(parts) + "."


def errors(results: Results) -> list[tuple[str, str]]:
    """Each distinct error of each image, with the first case that met it."""
    found: dict[tuple[str, str], str] = {}
    for row in results.rows:
        for image, measurement in zip(results.images, row.measurements, strict=True):
            if measurement.error:
                found.setdefault((image.name, measurement.error), f"{row.case} in {image.name}")
    return [(where, error) for (_, error), where in found.items()]


def render(results: Results) -> str:
    roles = ["image"] if len(results.images) == 1 else ["old", "new"]
    lines = [
        f"{role}: {image.name} ({', '.join(f'{name} {version}' for name, version in image.packages.items())})"
        for role, image in zip(roles, results.images, strict=True)
    ]
    lines += [f"on {results.images[0].hardware}; {results.images[0].model}", ""]
    grid = [headings(results), *(cells(row, results.threshold) for row in results.rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    text_columns = {0, 1, 3, len(widths) - 1}
    for row in grid:
        padded = [
            cell.ljust(width) if column in text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  ".join(padded).rstrip())
    lines += [f"\n{where} failed: {error}" for where, error in errors(results)]
    return "\n".join([*lines, "", conclusion(results)])
