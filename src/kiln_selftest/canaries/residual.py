"""Attention over a token's 40 residual blocks. A loop that stops early drops the tail in silence."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close

_BLOCKS, _TOKENS, _WIDTH = 40, 3, 64


@triton.jit
def _score(value: tl.tensor, weight: tl.tensor, WIDTH: tl.constexpr) -> Any:
    inverse_rms = 1 / tl.sqrt(tl.sum(value * value, axis=0) / WIDTH + 1e-6)
    return tl.sum(value * weight, axis=0) * inverse_rms, inverse_rms


@triton.jit
def _mix_in(value: tl.tensor, weight: tl.tensor, mixed: tl.tensor, total: tl.tensor, WIDTH: tl.constexpr) -> Any:
    score, _ = _score(value, weight, WIDTH)
    share = tl.exp(score)  # the norm bounds the score, so no maximum need be subtracted
    return mixed + share * value, total + share


@triton.jit
def _forward(
    values: tl.tensor, weights: tl.tensor, out: tl.tensor, totals: tl.tensor, stride: tl.tensor,
    BLOCKS: tl.constexpr, WIDTH: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    weight = tl.load(weights + tl.arange(0, WIDTH))
    mixed = tl.zeros((WIDTH,), tl.float32)
    total = tl.zeros((WIDTH,), tl.float32)
    if UNROLL:
        for block in tl.static_range(0, BLOCKS):
            mixed, total = _mix_in(tl.load(values + block * stride + row), weight, mixed, total, WIDTH)
    else:
        for block in tl.range(0, BLOCKS):
            mixed, total = _mix_in(tl.load(values + block * stride + row), weight, mixed, total, WIDTH)
    tl.store(out + row, mixed / total)
    tl.store(totals + row, total)


@triton.jit
def _block_gradient(
    values: tl.tensor, d_values: tl.tensor, at: tl.tensor, weight: tl.tensor, mixed: tl.tensor,
    total: tl.tensor, upstream: tl.tensor, WIDTH: tl.constexpr,
) -> Any:  # fmt: skip
    """Store one block's gradient, and return its part of the weight's."""
    value = tl.load(values + at)
    score, inverse_rms = _score(value, weight, WIDTH)
    share = tl.exp(score) / total
    d_score = share * tl.sum(upstream * (value - mixed), axis=0)
    through_score = inverse_rms * (weight - score * inverse_rms * value / WIDTH)
    tl.store(d_values + at, share * upstream + d_score * through_score)
    return d_score * inverse_rms * value


@triton.jit
def _backward(
    values: tl.tensor, weights: tl.tensor, out: tl.tensor, totals: tl.tensor, d_out: tl.tensor,
    d_values: tl.tensor, d_weights: tl.tensor, stride: tl.tensor,
    BLOCKS: tl.constexpr, WIDTH: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    weight = tl.load(weights + tl.arange(0, WIDTH))
    mixed, total, upstream = tl.load(out + row), tl.load(totals + row), tl.load(d_out + row)
    d_weight = tl.zeros((WIDTH,), tl.float32)
    if UNROLL:
        for step in tl.static_range(0, BLOCKS):
            at = step * stride + row
            d_weight += _block_gradient(values, d_values, at, weight, mixed, total, upstream, WIDTH)
    else:
        for step in tl.range(0, BLOCKS):
            at = step * stride + row
            d_weight += _block_gradient(values, d_values, at, weight, mixed, total, upstream, WIDTH)
    tl.store(d_weights + row, d_weight)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: torch.Tensor, weight: torch.Tensor, unroll: bool) -> torch.Tensor:
        out, totals = torch.zeros_like(values[0]), torch.zeros_like(values[0])
        context.shape = (values.stride(0), _BLOCKS, _WIDTH, unroll)
        _forward[(_TOKENS,)](values, weight, out, totals, *context.shape)
        context.save_for_backward(values, weight, out, totals)
        return out

    @staticmethod
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        saved = [tensor.detach() for tensor in context.saved_tensors]
        d_values, d_weights = torch.zeros_like(saved[0]), torch.zeros_like(saved[2])
        _backward[(_TOKENS,)](*saved, d_out.contiguous(), d_values, d_weights, *context.shape)
        return d_values, d_weights.sum((0, 1)), None


def looped(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return _Mix.apply(values, weight, False)


def unrolled(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return _Mix.apply(values, weight, True)


def _reference(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    keys = values * torch.rsqrt(values.square().mean(-1, keepdim=True) + 1e-6)
    return ((keys @ weight).softmax(0).unsqueeze(-1) * values).sum(0)


def check(mix: Callable[..., torch.Tensor], device: torch.device, tolerance: Tolerance) -> None:
    def differentiate(function: Callable[..., torch.Tensor], place: object) -> list[torch.Tensor]:
        values = normal(_BLOCKS, 1, _TOKENS, _WIDTH, seed=1).to(place).requires_grad_()
        weight = (normal(_WIDTH, seed=2) / 16).to(place).requires_grad_()  # small, so every block counts
        out = function(values, weight)
        return [out, *torch.autograd.grad(out, (values, weight), normal(*out.shape, seed=3).to(place))]

    results = differentiate(mix, device), differentiate(_reference, torch.float64)
    names = "The mix", "The blocks' gradient", "The weight's gradient"
    for actual, expected, name in zip(*results, names, strict=True):
        require_close(actual, expected, tolerance(torch.float32), name)
