"""Manifests for images that have none, made from the vendors' data."""

from typing import Any

import msgspec

from kiln.formats.manifest import MANIFEST_FORMAT
from kiln.host.fit import Needs
from kiln.stack import devices, load
from kiln.stack.schema import Selftest
from kiln.stack.vendor import WITHOUT_CARDS
from kiln.util import platforms, toml
from kiln.util.errors import Finding
from kiln.util.platforms import Platform


def of_foreign(needs: Needs, findings: list[Finding] | None) -> dict[str, Any]:
    """`findings` are those of the rules, if they were applied."""
    stack = load.load(needs.vendor, chip=needs.chip, platform=platforms.parse(needs.platform or ""))
    declared = msgspec.to_builtins(stack.checks.selftest)
    capabilities = stack.checks.selftest.capabilities

    def texts(severity: str) -> list[str]:
        return [
            f"{each.message} [{each.rule}] {each.fix}".strip() for each in findings or () if each.severity == severity
        ]

    return {
        "format": MANIFEST_FORMAT,
        "foreign": True,
        "stack": {
            "vendor": needs.vendor,
            "overlays": stack.dependencies.overlays,
            "provides": stack.dependencies.provides,
        },
        "selftest": {
            **{key: declared[key] for _, key, _ in toml.places(declared, Selftest, "of_vendor")},
            # It is no stack of ours, so only what the chip is known to lack carries over.
            "capabilities": {name: False for name, expected in capabilities.items() if not expected},
            "chip": stack.chip_facts if needs.chip else {},
            "rule_errors": None if findings is None else texts("error"),
            "rule_warnings": texts("warning"),
        },
    }


def of_vendors(platform: Platform) -> dict[str, Any]:
    """For a self-test that is started with no manifest: it takes the first entry that has a matching clue, or none."""
    clues = {name: data.image.vendor for name, data in devices.by_clue_order().items()}
    entries = [
        {
            "clues": msgspec.to_builtins(clues.get(name, [])),
            "manifest": of_foreign(Needs(name, platform=platform.name), None),
        }
        for name in (*clues, WITHOUT_CARDS)
    ]
    return {"format": MANIFEST_FORMAT, "vendors": entries}
