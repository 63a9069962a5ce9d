"""Inputs and a float64 reference for the attention checks."""

import torch

from kiln_selftest.closeness import require_close

NO_LIMIT = -1


def random_tokens(
    queries: int, keys: int, dtype: torch.dtype, *, heads: int, key_heads: int, head_size: int
) -> list[torch.Tensor]:
    """q, k and v as (tokens, heads, head size), on the CPU.

    Large queries make each look at a few keys. With unit ones a late output is an average of thousands of
    values, near zero, and a wrong mask would stay within the tolerance.
    """
    generator = torch.Generator().manual_seed(queries + keys)
    q = torch.randn(queries, heads, head_size, generator=generator) * 3
    k, v = torch.randn(2, keys, key_heads, head_size, generator=generator)
    return [tokens.to(dtype) for tokens in (q, k, v)]


def visible(queries: int, keys: int, left: int, right: int) -> torch.Tensor:
    """Which keys each query sees, with the last query standing on the last key."""
    ahead = torch.arange(keys) - (torch.arange(queries)[:, None] + keys - queries)
    return ((ahead >= -left) | (left == NO_LIMIT)) & ((ahead <= right) | (right == NO_LIMIT))


def require_attention(output: torch.Tensor, tokens: list[torch.Tensor], mask: torch.Tensor, tolerance: float) -> float:
    """Hold one sequence's output against every score written out. Returns the error."""
    if len(mask) == 0:
        return 0.0
    q, k, v = (x.double().transpose(0, 1) for x in tokens)
    k, v = (x.repeat_interleave(len(q) // len(k), dim=0) for x in (k, v))
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill_(~mask, -torch.inf)
    expected = scores.softmax(-1).nan_to_num_(0) @ v  # a query that sees nothing gives zeros
    what = f"attention of {mask.shape[0]} queries to {mask.shape[1]} keys"
    return require_close(output, expected.transpose(0, 1), tolerance, what)
