"""Moore Threads MUSA, through torch_musa."""

import os

from kiln_compat import _devices
from kiln_compat._activation import NotApplicable, Patch
from kiln_compat._import_hook import is_installed
from kiln_compat._vendors.common import patches_for

DEVICE = _devices.MUSA
_BUILT_EXTENSIONS = "/opt/kiln/extensions"


def _restore_extensions() -> str:
    """torchada runs ninja in that folder at each import, and a service's /tmp starts empty."""
    folder = os.environ.get("TORCH_EXTENSIONS_DIR")
    if not folder or not os.path.isdir(_BUILT_EXTENSIONS):
        raise NotApplicable("no extension was compiled with the image")
    from kiln_compat._copies import mirror

    mirror(_BUILT_EXTENSIONS, folder)
    return f"{folder} has the extensions that were compiled with the image"


def _align_visible_devices() -> str:
    """Frameworks ported from CUDA read its variable to learn which cards they have."""
    if not is_installed("torch_musa"):
        raise NotApplicable("torch_musa is not installed")
    if "MUSA_VISIBLE_DEVICES" in os.environ and "CUDA_VISIBLE_DEVICES" in os.environ:
        os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["MUSA_VISIBLE_DEVICES"]
    return "when both are set, CUDA_VISIBLE_DEVICES takes the value of MUSA_VISIBLE_DEVICES"


def _override_multinomial() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.override_multinomial(DEVICE)


def _override_log() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.override_log(DEVICE)


def _borrow_heuristics() -> str:
    from kiln_compat._vendors.musa import patches

    return patches.borrow_heuristics(DEVICE)


PATCHES = patches_for(
    DEVICE,
    # At start-up, and again for a program that sets the variables before it imports torch.
    Patch("visible_devices", _align_visible_devices, after=()),
    Patch("visible_devices", _align_visible_devices, after=("torch_musa",)),
    Patch("built_extensions", _restore_extensions, after=("torch_musa",)),
    Patch("multinomial", _override_multinomial, after=("torch_musa", "torch")),
    Patch("log", _override_log, after=("torch_musa", "torch")),
    Patch("inductor_heuristics", _borrow_heuristics, after=("torch_musa", "torch._inductor.choices")),
    alters_compiled_code=True,
)
