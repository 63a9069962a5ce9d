"""Raising errors about values on a device without waiting for the device."""

import torch

from kiln_compat._devices import DEVICES
from kiln_compat._ops.kernels import has_kernel

# On a device that we do not know, _assert_async is taken to wait too, as it does on both plugins that we know.
_NEVER_WAITS = frozenset(device.type for device in DEVICES if not device.assert_async_waits)


def is_capturing(device: str) -> bool:
    probe = getattr(getattr(torch, device, None), "is_current_stream_capturing", None)
    return probe is not None and bool(probe())


def require(condition: torch.Tensor, message: str) -> None:
    """Raise RuntimeError unless the single bool is true: at once on a CPU, at the next wait on a device."""
    device = condition.device.type
    if torch.compiler.is_compiling() or device in _NEVER_WAITS:
        torch._assert_async(condition, message)
    elif has_kernel("require", device):
        torch.ops.kiln.require.default(condition, message)
    elif not is_capturing(device):  # the only check left is a host sync, which a capture forbids
        torch._assert_async(condition, message)
