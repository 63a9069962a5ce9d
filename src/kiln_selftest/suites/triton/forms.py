"""The canaries as pytest parameters."""

import pytest

from kiln_selftest.canaries import CANARIES


def in_order() -> list[object]:
    """Fragile forms go last, so that what they break cannot fail a form that gates."""
    return [
        pytest.param(canary, id=canary.name, marks=[pytest.mark.fragile(canary.way_round)] if canary.way_round else [])
        for canary in sorted(CANARIES, key=lambda canary: bool(canary.way_round))
    ]
