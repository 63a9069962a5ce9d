"""Moore Threads MUSA, through torch_musa."""

import os

from kiln_compat._activation import NotApplicable, Patch
from kiln_compat._import_hook import is_installed
from kiln_compat._vendors.vendor import Vendor


def _align_visible_devices() -> str:
    """Frameworks ported from CUDA read its variable to learn which cards they have."""
    if not is_installed("torch_musa"):
        raise NotApplicable("torch_musa is not installed")
    if "MUSA_VISIBLE_DEVICES" in os.environ and "CUDA_VISIBLE_DEVICES" in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["MUSA_VISIBLE_DEVICES"]
    return "when both are set, CUDA_VISIBLE_DEVICES takes the value of MUSA_VISIBLE_DEVICES"


def _override_multinomial() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.override_multinomial(VENDOR)


def _override_log() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.override_log(VENDOR)


def _borrow_heuristics() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.borrow_heuristics(VENDOR)


VENDOR = Vendor(
    "musa",
    "PrivateUse1",
    plugin="torch_musa",
    assert_async_waits=True,  # torch_musa's csrc/aten/ops/Assert.cpp calls item()
    alters_compiled_code=True,
    patches=(
        # At start-up, and again for a program that sets the variables before it imports torch.
        Patch("visible_devices", _align_visible_devices, after=()),
        Patch("visible_devices", _align_visible_devices, after=("torch_musa",)),
        Patch("multinomial", _override_multinomial, after=("torch_musa", "torch")),
        Patch("log", _override_log, after=("torch_musa", "torch")),
        Patch("inductor_heuristics", _borrow_heuristics, after=("torch_musa", "torch._inductor.choices")),
    ),
)
