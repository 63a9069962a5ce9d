"""Manifests for images that have none, made from the vendors' data."""

from __future__ import annotations

from typing import Any

import msgspec

from kiln.build.plan import MANIFEST_FORMAT
from kiln.host.fit import Needs
from kiln.stack import devices, load
from kiln.util import platforms
from kiln.util.errors import Finding
from kiln.util.platforms import Platform

# What holds for any image of a vendor. The rest of a stack's [selftest] describes that stack's own packages.
_OF_THE_VENDOR = (
    *("device", "plugin", "driver_libraries", "driver_stubs", "optional_binaries"),
    *("triton_backend", "collective_backend", "tolerances", "device_imports"),
)


def of_foreign(needs: Needs, findings: list[Finding] | None) -> dict[str, Any]:
    """`findings` are those of the rules, if they were applied."""
    stack = load.load(needs.vendor, chip=needs.chip, platform=platforms.parse(needs.platform or ""))
    declared = msgspec.to_builtins(stack.settings.selftest)

    def texts(severity: str) -> list[str]:
        return [
            f"{each.message} [{each.rule}] {each.fix}".strip() for each in findings or () if each.severity == severity
        ]

    return {
        "format": MANIFEST_FORMAT,
        "foreign": True,
        "stack": {"vendor": needs.vendor, "overlays": stack.overlays, "provides": stack.provides},
        "selftest": {
            **{key: declared[key] for key in _OF_THE_VENDOR if key in declared},
            "chip": stack.chip_facts if needs.chip else {},
            "rule_errors": None if findings is None else texts("error"),
            "rule_warnings": texts("warning"),
        },
    }


def of_vendors(platform: Platform) -> dict[str, Any]:
    """For a self-test that is started with no manifest: it takes the first entry that has a matching clue, or none."""
    clues = {name: data.image.vendor for name, data in devices.by_vendor().items()}
    order = sorted(clues, key=lambda name: not any(clue.package for clue in clues[name]))
    entries = [
        {
            "clues": msgspec.to_builtins(clues.get(name, [])),
            "manifest": of_foreign(Needs(name, platform=platform.name), None),
        }
        for name in (*order, "cpu")
    ]
    return {"format": MANIFEST_FORMAT, "vendors": entries}
