"""Operators that are safe under graph capture and mean the same on every vendor's device."""

import torch as _torch

from kiln_compat._devices import DEVICES as _DEVICES
from kiln_compat._ops import kernels as _kernels
from kiln_compat._ops import logarithm as _logarithm
from kiln_compat._ops import sampling as _sampling

__all__ = ["log", "log_", "multinomial", "sample"]

_RACING_DEVICES = frozenset(device.type for device in _DEVICES if device.has_kernels)


def multinomial(
    input: _torch.Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: _torch.Generator | None = None,
) -> _torch.Tensor:
    """torch.multinomial with no host sync: the same indices and generator state for the same seed.

    On MUSA the distribution is the same, but torch_musa draws a single sample by another method.
    """
    if (
        input.device.type in _RACING_DEVICES
        and not _torch.compiler.is_compiling()
        and _sampling.can_race(input, num_samples, replacement)
    ):
        return _sampling.race(input, num_samples, generator)
    return _torch.multinomial(input, num_samples, replacement, generator=generator)


def sample(probs: _torch.Tensor, *, generator: _torch.Generator | None = None) -> _torch.Tensor:
    """Draw one index from each row of weights; the result has the shape `probs.shape[:-1]`.

    Weights need not sum to one, and an index whose weight is zero is never drawn. A row with a negative,
    infinite or NaN weight, or with nothing but zeros, is a RuntimeError; on a device it is raised at the next
    host sync. Each row takes one float32 from the generator, so the indices are not torch.multinomial's.
    """
    if probs.dtype not in _sampling.RACE_DTYPES:
        raise TypeError(f"sample takes floating-point weights, not {probs.dtype}. Pass probs.float().")
    shape = probs.shape
    if len(shape) == 0 or shape[-1] == 0:
        raise ValueError(f"sample needs a last dimension with a category in it, not shape {tuple(shape)}")

    rows = probs if len(shape) == 2 else probs.reshape(-1, shape[-1])
    device = probs.device
    # The overload that takes a generator, even None, cannot be traced with a dynamic shape.
    source = {} if generator is None else {"generator": generator}
    uniform = _torch.rand(rows.shape[0], dtype=_torch.float32, device=device, **source)
    if probs.dtype in _kernels.DTYPES and _kernels.has_kernel("sample", device.type):
        indices = _torch.ops.kiln.sample.default(rows, uniform)
    else:
        indices = _sampling.inverse_cdf(rows, uniform)
    return indices if len(shape) == 2 else indices.view(shape[:-1])


def log(x: _torch.Tensor) -> _torch.Tensor:
    """torch.log, by the compiled kernel where the device has one."""
    return _logarithm.log(x) if _logarithm.can_bypass_torch(x) else _torch.log(x)


def log_(x: _torch.Tensor) -> _torch.Tensor:
    """torch.log_, by the compiled kernel where the device has one."""
    if not (_logarithm.can_bypass_torch(x) and x.is_floating_point()):
        return _torch.log_(x)
    _torch.ops.kiln.log_.default(x)
    if not x.is_inference():
        _torch.autograd.graph.increment_version(x)  # so that autograd notices if it had saved x
    return x
