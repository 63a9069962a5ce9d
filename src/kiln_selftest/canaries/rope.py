"""Rotary embedding of a prefix of each head. The table's width does not say how long the prefix is."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close
from kiln_selftest.outcomes import fail

_HEADS, _LENGTH, _HEAD_SIZE = 2, 5, 64
_ROTARY_AND_TABLE_WIDTHS = ((64, 64), (64, 32), (32, 32), (32, 16), (24, 12))


@triton.jit
def _rope(
    x: tl.tensor, cos: tl.tensor, sin: tl.tensor, table_width: tl.tensor, half: tl.tensor,
    LENGTH: tl.constexpr, HEAD_SIZE: tl.constexpr,
) -> None:  # fmt: skip
    head, position = tl.program_id(0), tl.program_id(1)
    pair = tl.arange(0, HEAD_SIZE // 2)
    turns = pair < half
    cosine = tl.load(cos + position * table_width + pair, mask=turns, other=0.0)
    sine = tl.load(sin + position * table_width + pair, mask=turns, other=0.0)
    at = x + (head * LENGTH + position) * HEAD_SIZE + pair
    first, second = tl.load(at, mask=turns, other=0.0), tl.load(at + half, mask=turns, other=0.0)
    tl.store(at, first * cosine - second * sine, mask=turns)
    tl.store(at + half, second * cosine + first * sine, mask=turns)


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, rotary_dim: int) -> torch.Tensor:
    out = x.clone()
    _rope[(_HEADS, _LENGTH)](out, cos, sin, cos.shape[-1], rotary_dim // 2, _LENGTH, _HEAD_SIZE)
    return out


def _angles(rotary_dim: int) -> torch.Tensor:
    return torch.outer(torch.arange(1.0, _LENGTH + 1), 0.9 ** torch.arange(rotary_dim // 2))


def check(rope: Callable[..., torch.Tensor], device: torch.device, tolerance: Tolerance) -> None:
    x = normal(1, _HEADS, _LENGTH, _HEAD_SIZE, seed=1)
    results = []
    for rotary_dim, width in _ROTARY_AND_TABLE_WIDTHS:
        table = _angles(rotary_dim).repeat(1, 1, 2 * width // rotary_dim)
        results.append(rope(x.clone().to(device), table.cos().to(device), table.sin().to(device), rotary_dim))

    for actual, (rotary_dim, width) in zip(results, _ROTARY_AND_TABLE_WIDTHS, strict=True):
        case = f"With rotary_dim {rotary_dim} and a table {width} wide"
        if not torch.equal(actual[..., rotary_dim:].cpu(), x[..., rotary_dim:]):
            fail(f"{case}, entries past the prefix changed")
        pairs = torch.complex(*x[..., :rotary_dim].double().chunk(2, -1))
        turned = pairs * torch.exp(1j * _angles(rotary_dim).double())
        expected = torch.cat([turned.real, turned.imag], -1)
        require_close(actual[..., :rotary_dim], expected, tolerance(torch.float32), f"{case}, the prefix")
