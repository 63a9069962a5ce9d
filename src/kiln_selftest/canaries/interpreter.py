"""Triton's interpreter, less two faults of its own that say nothing about the compiler."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter


@triton.jit
def _count(out: tl.tensor, n: tl.tensor) -> None:
    for index in range(n):
        tl.store(out + index, index)


@cache
def start() -> None:
    """Raise unless the interpreter can run the simplest loop."""
    _allow_loop_bounds()
    _keep_cumsum_narrow()
    out = torch.zeros(3, dtype=torch.int32)
    _count[(1,)](out, 3)
    assert out.tolist() == [0, 1, 2], f"a loop that counts to three gave {out.tolist()}"


def _allow_loop_bounds() -> None:
    """Triton takes int() of a one-element array, which numpy refuses from 2.4."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_and_index(tensor: Any, *scope: object) -> None:
        patch_tensor(tensor, *scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch_tensor_and_index


def _keep_cumsum_narrow() -> None:
    """Triton 3.2 lets numpy widen int32 sums, and then stores eight bytes where four belong."""
    cumsum = interpreter.ScanOps.cumsum

    def narrow_cumsum(self: Any, values: Any) -> Any:
        (sums,) = cumsum(self, values)
        sums.handle.data = sums.handle.data.astype(values.handle.data.dtype)
        return [sums]

    interpreter.ScanOps.cumsum = narrow_cumsum
