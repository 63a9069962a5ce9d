"""A benchmark's figures, each beside its target."""

from __future__ import annotations

import sys


class Scoreboard:
    def __init__(self) -> None:
        self.rows = [("CASE", "KILN", "BASELINE", "RATIO", "TARGET", "")]

    def add(self, case: str, ours: float, unit: str, limit: float | None, baseline: float | None = None) -> None:
        """`limit` bounds the ratio where there is a baseline, and the figure itself where there is none."""
        judged = ours / baseline if baseline else ours
        outcome = "" if limit is None else "met" if judged <= limit else "MISSED"
        beside = (f"{baseline:.2f} {unit}", f"{judged:.2f}") if baseline else ("", "")
        self.rows.append((case, f"{ours:.2f} {unit}", *beside, "" if limit is None else f"<= {limit}", outcome))
        print("  ".join(self.rows[-1]), file=sys.stderr)

    @property
    def status(self) -> int:
        return int(any(row[-1] == "MISSED" for row in self.rows))
