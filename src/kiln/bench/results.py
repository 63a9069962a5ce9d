"""What a benchmark found. These structs are also its JSON."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Change = Literal["same", "slower", "faster", "unsure"]

# Allocators round up, so a small case can grow by a large share of nearly nothing.
_LEAST_MEMORY_GROWTH = 1 << 20


class Case(Struct, frozen=True):
    workload: str
    mode: str
    size: int
    unit: str

    def __str__(self) -> str:
        return f"{self.workload} {self.mode} {self.amount}" if self.unit else self.workload

    @property
    def amount(self) -> str:
        return f"{self.size} {self.unit.removesuffix('s') if self.size == 1 else self.unit}"


class Subject(Struct, frozen=True):
    """An image, as it describes itself."""

    name: str
    device: str
    hardware: str
    model: str
    packages: dict[str, str]
    id: str | None = None


class Measurement(Struct, frozen=True):
    provider: str = ""
    seconds: float | None = None
    noise: float | None = None  # half the 95% interval, as a share of `seconds`
    peak_bytes: int | None = None
    error: str | None = None


class Comparison(Struct, frozen=True):
    ratio: float  # new time over old
    low: float
    high: float
    change: Change

    @property
    def noise(self) -> float:
        return (self.high - self.low) / 2 / self.ratio


class Row(Struct, frozen=True):
    case: Case
    measurements: list[Measurement]  # one for each image
    time: Comparison | None = None
    rounds: int = 0
    passes: int = 1  # pairs of processes that it was measured in

    def memory_growth(self, threshold: float) -> int:
        """The bytes that the new image needs more, if that counts as a regression."""
        old, new = self.measurements[0].peak_bytes, self.measurements[-1].peak_bytes
        if old is None or new is None or new - old <= max(threshold * old, _LEAST_MEMORY_GROWTH):
            return 0
        return new - old

    def regressions(self, threshold: float) -> list[str]:
        if len(self.measurements) < 2:
            return []
        old, new = self.measurements
        found = []
        if new.error and not old.error:
            found.append("no longer runs")
        if self.time and self.time.change == "slower":
            found.append(f"{self.time.ratio - 1:.0%} slower")
        if growth := self.memory_growth(threshold):
            found.append(f"{growth / 1e6:.1f} MB more memory")
        return found


class Results(Struct, frozen=True, kw_only=True):
    format: int = 1
    threshold: float
    images: list[Subject]
    regressions: list[str]
    rows: list[Row]

    @classmethod
    def of(cls, images: list[Subject], rows: list[Row], threshold: float) -> Results:
        found = [f"{row.case}: {text}" for row in rows for text in row.regressions(threshold)]
        return cls(threshold=threshold, images=images, regressions=found, rows=rows)

    @property
    def broken(self) -> list[Row]:
        """The cases that the last image could not run."""
        return [row for row in self.rows if row.measurements[-1].error]
