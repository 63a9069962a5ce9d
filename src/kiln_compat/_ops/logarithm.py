"""Which logarithms the compiled kernel takes."""

import torch

from kiln_compat._ops.kernels import DTYPES, has_kernel


def result_dtype(x: torch.Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() or x.is_complex() else torch.get_default_dtype()


def kernel_covers(x: torch.Tensor) -> bool:
    return has_kernel("log", x.device.type) and result_dtype(x) in DTYPES


def can_bypass_torch(x: torch.Tensor) -> bool:
    """Inductor, autograd, autocast and tensor subclasses have rules only for torch's own log."""
    return (
        not torch.compiler.is_compiling()
        and kernel_covers(x)
        and type(x) is torch.Tensor
        and x.layout == torch.strided
        and not x.requires_grad
        and not torch.is_autocast_enabled(x.device.type)
    )


def log(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.kiln.log.default(x if x.is_floating_point() else x.to(result_dtype(x)))
