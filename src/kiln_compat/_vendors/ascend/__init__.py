"""Huawei Ascend, through torch_npu and triton-ascend."""

from kiln_compat._activation import Patch
from kiln_compat._vendors.vendor import Vendor


def _default_workspace_slots() -> str:
    from kiln_compat._vendors.ascend import workspace

    return workspace.default_to_one_slot()


VENDOR = Vendor(
    "npu",
    "PrivateUse1",
    plugin="torch_npu",
    has_kernels=False,
    assert_async_waits=True,  # torch_npu has no kernel for it, so it falls back to the CPU
    alters_compiled_code=True,
    patches=(Patch("workspace_multibuffer", _default_workspace_slots, after=("triton",)),),
)
