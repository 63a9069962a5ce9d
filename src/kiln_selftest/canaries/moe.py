"""Mixture-of-experts routing: give each token a slot among those of its expert."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries.inputs import Tolerance
from kiln_selftest.outcomes import fail

EXPERTS = 8


@triton.jit
def _cumsum_ranks(experts: tl.tensor, starts: tl.tensor, slots: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    expert = tl.program_id(0)
    tokens = tl.arange(0, BLOCK)
    mine = tl.load(experts + tokens, mask=tokens < n, other=-1) == expert
    rank = tl.cumsum(mine.to(tl.int32), axis=0) - 1
    tl.store(slots + tokens, tl.load(starts + expert) + rank, mask=mine)


@triton.jit
def _atomic_ranks(experts: tl.tensor, cursors: tl.tensor, slots: tl.tensor) -> None:
    token = tl.program_id(0)
    slot = tl.atomic_add(cursors + tl.load(experts + token), 1)
    tl.store(slots + token, slot)


def by_cumsum(experts: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    slots = torch.full_like(experts, -1)
    _cumsum_ranks[(EXPERTS,)](experts, starts, slots, len(experts), BLOCK=1024)
    return slots


def by_atomic_add(experts: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    slots = torch.full_like(experts, -1)
    _atomic_ranks[(len(experts),)](experts, starts.clone(), slots)
    return slots


def routing(tokens: int, top_k: int) -> torch.Tensor:
    """Each token's distinct experts. One expert gets no token at all."""
    scores = torch.rand(tokens, EXPERTS, generator=torch.Generator().manual_seed(1))
    scores[:, 3] = -1
    return scores.topk(top_k).indices.int()


def check(rank: Callable[..., torch.Tensor], device: torch.device, tolerance: Tolerance) -> None:
    experts = routing(301, 2).flatten()
    counts = experts.bincount(minlength=EXPERTS)
    slots = rank(experts.to(device), (counts.cumsum(0) - counts).int().to(device)).cpu().long()

    if strays := int(((slots < 0) | (slots >= len(slots))).sum()):
        fail(f"{strays} of {len(slots)} slots are out of range")
    if shared := len(slots) - len(slots.unique()):
        fail(f"The permutation is not invertible: {shared} tokens share a slot with another")
    if not torch.equal(experts[slots.argsort()], experts.sort().values):
        fail("Tokens were given slots of another expert")
