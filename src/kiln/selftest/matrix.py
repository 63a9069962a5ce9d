"""Several images side by side: what kiln_compat did in each, and the verdict."""

from __future__ import annotations

from msgspec import Struct

from kiln.formats.reports import Report

HEADINGS = ("IMAGE", "TORCH", "SDK", "PATCHES APPLIED", "KEYS SERVED", "KEYS MISSING", "VERDICT")


class Row(Struct):
    image: str
    torch: str | None
    sdk: str | None
    patches: list[str]
    keys_served: list[str] | None  # of Inductor's template heuristics; None where they were not looked at
    keys_missing: list[str] | None
    verdict: str

    @classmethod
    def of(cls, image: str, report: Report) -> Row:
        environment, keys = report.environment, report.environment.heuristics
        patches = [patch.name for patch in environment.compat or [] if patch.state == "applied"]
        return cls(
            image, environment.torch, report.sdk, patches, keys.get("served"), keys.get("missing"), report.verdict
        )

    def cells(self) -> list[str]:
        counts = ["-" if keys is None else str(len(keys)) for keys in (self.keys_served, self.keys_missing)]
        return [self.image, self.torch or "-", self.sdk or "-", ",".join(self.patches) or "-", *counts, self.verdict]
