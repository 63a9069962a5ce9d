"""Raising errors about values on a device without waiting for the device."""

import torch

from kiln_compat._devices import DEVICES
from kiln_compat._ops.kernels import has_kernel

_ASSERT_ASYNC_WAITS = frozenset(device.type for device in DEVICES if device.assert_async_waits)


def is_capturing(device: str) -> bool:
    probe = getattr(getattr(torch, device, None), "is_current_stream_capturing", None)
    return probe is not None and bool(probe())


def require(condition: torch.Tensor, message: str) -> None:
    """Raise RuntimeError unless the single bool is true: at once on a CPU, at the next wait on a device."""
    device = condition.device.type
    if torch.compiler.is_compiling() or device not in _ASSERT_ASYNC_WAITS:
        torch._assert_async(condition, message)
    elif has_kernel("require", device):
        torch.ops.kiln.require.default(condition, message)
    elif not is_capturing(device):  # the only check left is a host sync, which a capture forbids
        torch._assert_async(condition, message)
