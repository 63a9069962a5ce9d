"""Huawei Ascend, through torch_npu and triton-ascend."""

import os
import sys

from kiln_compat import _devices
from kiln_compat._activation import NotApplicable, Patch
from kiln_compat._import_hook import is_installed
from kiln_compat._vendors.common import patches_for

DEVICE = _devices.NPU
_COPES_FROM = (2, 10, 0, 7)


def _make_work_folders() -> str:
    """CANN's reference asks that they exist, and a service's /tmp starts empty."""
    folders = [folder for name in ("ASCEND_WORK_PATH", "ASCEND_CACHE_PATH") if (folder := os.environ.get(name))]
    if not folders:
        raise NotApplicable("CANN's folders are not moved")
    try:
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
    except OSError as error:  # a program that never starts CANN's compiler can do without
        raise NotApplicable(f"cannot make {error.filename}: {error.strerror}") from None
    return f"CANN writes to {' and '.join(folders)}"


def _default_workspace_slots() -> str:
    from kiln_compat._vendors.ascend import workspace

    return workspace.default_to_one_slot()


def _compile_without_triton() -> str:
    """torch_npu loads its Inductor backend for every torch.compile, the CPU's too, and that backend needs Triton."""
    from kiln_compat._versions import release_of

    if is_installed("triton"):
        raise NotApplicable("Triton is installed")
    version = getattr(sys.modules["torch_npu"], "__version__", None)
    if release_of("torch_npu", version) >= _COPES_FROM:
        raise NotApplicable(f"torch_npu {version} compiles without Triton")
    switch_off = getattr(sys.modules.get("torch_npu.utils._dynamo"), "disable_register_inductor_npu", None)
    if switch_off is None:
        raise NotApplicable(f"torch_npu {version} has no switch for its Inductor backend")
    switch_off()
    return "torch_npu's Inductor backend is off, so that torch.compile works on the CPU"


PATCHES = patches_for(
    DEVICE,
    Patch("cann_folders", _make_work_folders, after=("torch_npu",)),
    Patch("workspace_multibuffer", _default_workspace_slots, after=("triton",)),
    Patch("compile_without_triton", _compile_without_triton, after=("torch_npu", "torch")),
    alters_compiled_code=True,
)
