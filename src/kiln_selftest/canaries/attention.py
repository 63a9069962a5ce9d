"""Matmul, vector work, matmul. On Ascend each hand-over takes slots of workspace and unified buffer."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close

WIDE_TILE = (256, 128, 128)
_LENGTH = 256


@triton.jit
def _attend(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: tl.tensor,
    M: tl.constexpr, N: tl.constexpr, D: tl.constexpr,
) -> None:  # fmt: skip
    dims = tl.arange(0, D)[None, :]
    rows = (tl.program_id(0) * M + tl.arange(0, M))[:, None] * D + dims
    queries = tl.load(q + rows)
    mixed = tl.zeros((M, D), tl.float32)
    for start in range(0, length, N):
        keys = (start + tl.arange(0, N))[:, None] * D + dims
        weights = tl.exp(tl.dot(queries, tl.trans(tl.load(k + keys))))
        mixed = mixed * 0.5 + tl.dot(weights.to(tl.float16), tl.load(v + keys))
    tl.store(out + rows, mixed.to(tl.float16))


def attend(tile: tuple[int, int, int], device: torch.device, **options: int) -> tuple[torch.Tensor, ...]:
    """The kernel's result, and the reference for it."""
    queries, keys, head_size = tile
    q, k, v = ((normal(_LENGTH, head_size, seed=seed) / 4).half() for seed in (1, 2, 3))
    inputs = [tensor.to(device) for tensor in (q, k, v)]
    out = torch.zeros_like(inputs[0])
    _attend[(_LENGTH // queries,)](*inputs, out, _LENGTH, *tile, num_stages=2, **options)
    age = (_LENGTH - 1 - torch.arange(_LENGTH)) // keys  # each block of keys halves those before it
    return out, ((q.double() @ k.double().T).exp() * 0.5**age) @ v.double()


def narrow(device: torch.device) -> tuple[torch.Tensor, ...]:
    return attend((128, 64, 64), device)


def wide(device: torch.device) -> tuple[torch.Tensor, ...]:
    return attend(WIDE_TILE, device)


def check(tiled: Callable[..., tuple[torch.Tensor, ...]], device: torch.device, tolerance: Tolerance) -> None:
    actual, expected = tiled(device)
    require_close(actual, expected, tolerance(torch.float16), "The attention tile")
