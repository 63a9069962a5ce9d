"""Huawei Ascend, through torch_npu and triton-ascend."""

from kiln_compat import _devices
from kiln_compat._activation import Patch
from kiln_compat._vendors.common import patches_for

DEVICE = _devices.NPU


def _default_workspace_slots() -> str:
    from kiln_compat._vendors.ascend import workspace

    return workspace.default_to_one_slot()


PATCHES = patches_for(
    DEVICE,
    Patch("workspace_multibuffer", _default_workspace_slots, after=("triton",)),
    alters_compiled_code=True,
)
