"""Tensor descriptors. Vendors' Tritons inherit the name from upstream, whether or not they can lower it."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close
from kiln_selftest.outcomes import skip


@triton.jit
def _double(x: tl.tensor, out: tl.tensor, rows: tl.tensor, COLUMNS: tl.constexpr, BLOCK: tl.constexpr) -> None:
    source = tl.make_tensor_descriptor(x, [rows, COLUMNS], [COLUMNS, 1], [BLOCK, COLUMNS])
    target = tl.make_tensor_descriptor(out, [rows, COLUMNS], [COLUMNS, 1], [BLOCK, COLUMNS])
    start = tl.program_id(0) * BLOCK
    target.store([start, 0], source.load([start, 0]) * 2)


def double(x: torch.Tensor) -> torch.Tensor:
    if not hasattr(tl, "make_tensor_descriptor"):
        skip(f"Triton {triton.__version__} has no tl.make_tensor_descriptor")
    if hasattr(triton, "set_allocator"):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=x.device))
    out = torch.zeros_like(x)
    _double[(triton.cdiv(len(x), 16),)](x, out, len(x), x.shape[1], 16)
    return out


def check(doubled: Callable[..., torch.Tensor], device: torch.device, tolerance: Tolerance) -> None:
    x = normal(40, 32, seed=1)  # the last block hangs over the end
    require_close(doubled(x.to(device)), 2 * x, 0, "The copy through descriptors")
