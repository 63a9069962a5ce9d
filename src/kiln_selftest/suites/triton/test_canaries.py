"""Interpreted in the host tier, compiled in the device tier."""

from typing import Any

import pytest

from kiln_selftest import explain
from kiln_selftest.canaries import Canary
from kiln_selftest.inspection import toolchain
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared, not_run, note, skip
from kiln_selftest.search_path import package_folder
from kiln_selftest.suites.triton.forms import FORMS

_LIGER_CASES = [
    *("moe", "residual", "rope", "tvd", "row-scale"),
    pytest.param("tvd-compiled", marks=pytest.mark.fragile("call this loss outside torch.compile")),
]


@pytest.fixture(scope="module")
def how(manifest: Manifest, tier: str) -> str:
    """Make sure that Triton kernels can run in this tier, and say how they do."""
    if tier == "device" and not manifest.has_compiler:  # Triton compiles its launcher
        skip(toolchain.LEFT_OUT)
    if tier == "device":
        return "compiled"
    if not package_folder("numpy"):
        skip("Triton's interpreter needs numpy, which is not installed")
    from kiln_selftest.canaries import interpreter

    try:
        interpreter.start()
    except Exception as error:
        not_run(f"this Triton's interpreter does not work, so only a device can tell: {explain.exception(error)}")
    return "interpreted"


@pytest.mark.for_each("case", lambda manifest: _LIGER_CASES if manifest.has_triton else [])
def test_liger(case: str, how: str, request: pytest.FixtureRequest, manifest: Manifest) -> None:
    if not package_folder("liger_kernel"):
        skip("Liger-Kernel is not installed")
    from kiln_selftest.canaries import liger

    device = request.getfixturevalue("device")
    try:
        getattr(liger, f"check_{case.replace('-', '_')}")(device, manifest.tolerance)
    except Declared:
        raise
    except Exception as error:
        if explain.is_missing_backend(error):
            skip(f"Liger-Kernel has no backend for this on {device.type}: {error}")
        if how == "interpreted":  # wrong numbers fail here too, but its kernels may insist on a device
            not_run(f"does not run under the interpreter: {explain.exception(error)}")
        raise
    note(how)


@pytest.mark.for_each("canary", lambda manifest: FORMS if manifest.has_triton else [])
def test_canary(canary: Canary, how: str, device: Any, manifest: Manifest) -> None:
    canary.run(device, manifest.tolerance)
    note(how)
