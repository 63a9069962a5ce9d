"""The times of benchmarks/start.py as stacked bars."""

PHASES = {"pull": "#0072b2", "unpack": "#56b4e9", "import": "#009e73", "load": "#f0e442", "compile": "#d55e00"}
_LEFT, _BARS, _ROW = 230, 520, 30


def svg(trials: dict[str, dict[str, float]]) -> str:
    scale, parts = _BARS / max(trial["total"] for trial in trials.values()), []
    for number, (phase, colour) in enumerate(PHASES.items()):
        x = _LEFT + number * 90
        parts.append(f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="23">{phase}</text>')
    for row, (name, trial) in enumerate(trials.items()):
        x, y = _LEFT, 40 + row * _ROW
        parts.append(f'<text x="{x - 10}" y="{y + 15}" text-anchor="end">{name}</text>')
        for phase, colour in PHASES.items():
            parts.append(f'<rect x="{x:.1f}" y="{y}" width="{trial[phase] * scale:.1f}" height="20" fill="{colour}"/>')
            x += trial[phase] * scale
        parts.append(f'<text x="{x + 6:.1f}" y="{y + 15}">{trial["total"]:.0f} s</text>')
    size = f'width="{_LEFT + _BARS + 60}" height="{45 + len(trials) * _ROW}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    title = "<title>Seconds from an empty engine to the first answer</title>"
    return "\n".join([start, title, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
