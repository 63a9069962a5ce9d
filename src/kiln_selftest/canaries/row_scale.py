"""A (B, 1) scale applied over (B, L). Indexed as if it were (B, L), it is read off its row."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close

_ROWS, _LENGTH = 4, 19


@triton.jit
def _scale(
    values: tl.tensor, scales: tl.tensor, out: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor,
    scale_width: tl.tensor, LENGTH: tl.constexpr, MODULO: tl.constexpr,
) -> None:  # fmt: skip
    row, column = tl.program_id(0), tl.program_id(1)
    offset = column % scale_width if MODULO else column * column_stride
    scale = tl.load(scales + row * row_stride + offset)
    tl.store(out + row * LENGTH + column, tl.load(values + row) * scale)


def _apply(values: torch.Tensor, scales: torch.Tensor, length: int, modulo: bool) -> torch.Tensor:
    out = values.new_zeros(len(values), length)
    strides = scales.expand_as(out).stride()
    _scale[tuple(out.shape)](values, scales, out, *strides, scales.shape[1], length, modulo)
    return out


def by_stride(values: torch.Tensor, scales: torch.Tensor, length: int) -> torch.Tensor:
    return _apply(values, scales, length, modulo=False)


def by_modulo(values: torch.Tensor, scales: torch.Tensor, length: int) -> torch.Tensor:
    return _apply(values, scales, length, modulo=True)


def check(apply: Callable[..., torch.Tensor], device: torch.device, tolerance: Tolerance) -> None:
    values = normal(_ROWS, seed=1)
    cases = [normal(_ROWS, width, seed=2).exp() for width in (1, _LENGTH)]
    results = []
    for scales in cases:
        # A stray read then finds NaN, and not memory whose reading could fault the card.
        fenced = torch.cat([scales.flatten(), torch.full((_ROWS * _LENGTH,), torch.nan)]).to(device)
        results.append(apply(values.to(device), fenced[: scales.numel()].view_as(scales), _LENGTH))

    for actual, scales in zip(results, cases, strict=True):
        expected = (values[:, None] * scales).expand(_ROWS, _LENGTH)
        require_close(actual, expected, tolerance(torch.float32), f"A scale of shape {tuple(scales.shape)}")
