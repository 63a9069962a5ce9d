"""Several images side by side: what kiln_compat did in each, what its card is capable of, and the verdict."""

from __future__ import annotations

from msgspec import Struct

from kiln.formats.reports import Capabilities, Report

HEADINGS = ("IMAGE", "TORCH", "SDK", "PATCHES APPLIED", "KEYS SERVED", "KEYS MISSING", "CAPABILITIES", "VERDICT")


class Row(Struct):
    image: str
    torch: str | None
    sdk: str | None
    patches: list[str]
    keys_served: list[str] | None  # of Inductor's template heuristics; None where they were not looked at
    keys_missing: list[str] | None
    capabilities: Capabilities
    verdict: str

    @classmethod
    def of(cls, image: str, report: Report) -> Row:
        environment, keys = report.environment, report.environment.heuristics
        patches = [patch.name for patch in environment.compat or [] if patch.state == "applied"]
        served, missing = keys.get("served"), keys.get("missing")
        return cls(image, environment.torch, report.sdk, patches, served, missing, report.capabilities, report.verdict)

    def cells(self) -> list[str]:
        counts = ["-" if keys is None else str(len(keys)) for keys in (self.keys_served, self.keys_missing)]
        present, missing = len(self.capabilities.present), len(self.capabilities.missing)
        capable = f"{present}/{present + missing}" if present + missing else None
        cells = [self.image, self.torch, self.sdk, ",".join(self.patches), *counts, capable, self.verdict]
        return [cell or "-" for cell in cells]
