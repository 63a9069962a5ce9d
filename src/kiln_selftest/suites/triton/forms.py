"""The canaries as pytest parameters."""

import pytest

from kiln_selftest.canaries import CANARIES

FORMS = [
    pytest.param(canary, id=canary.name, marks=[pytest.mark.fragile(canary.way_round)] if canary.way_round else [])
    for canary in CANARIES
]
