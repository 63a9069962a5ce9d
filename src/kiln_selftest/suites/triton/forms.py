"""The canaries as pytest parameters."""

import pytest

from kiln_selftest.canaries import CANARIES

FORMS = [
    pytest.param(canary, id=canary.name, marks=[pytest.mark.fragile(canary.workaround)] if canary.workaround else [])
    for canary in CANARIES
]
