"""Checking the values of cu_seqlens. Kernels trust them, and read out of bounds if they are wrong."""

from itertools import pairwise

import torch

from kiln_compat._attention.call import Call, malformed
from kiln_compat._ops.checks import require
from kiln_compat._ops.kernels import has_kernel

_RULE = "must rise from 0 to the number of tokens, in steps of at most max_seqlen"


def read_sequences(call: Call) -> list[tuple[range, range]]:
    """The rows of q and of k in each sequence. On a device this is a host sync."""
    of_queries, of_keys = torch.stack([call.cu_seqlens_q, call.cu_seqlens_k]).tolist()
    queries = _ranges("cu_seqlens_q", of_queries, call.q.shape[0], call.max_seqlen_q)
    keys = _ranges("cu_seqlens_k", of_keys, call.k.shape[0], call.max_seqlen_k)
    return list(zip(queries, keys, strict=True))


def _ranges(name: str, offsets: list[int], tokens: int, longest: int) -> list[range]:
    if offsets[0] != 0 or offsets[-1] != tokens:
        raise malformed(f"{name} {_RULE}; it runs from {offsets[0]} to {offsets[-1]}, for {tokens} tokens")
    for sequence, (start, end) in enumerate(pairwise(offsets)):
        if not 0 <= end - start <= longest:
            raise malformed(f"{name} {_RULE} ({longest}); sequence {sequence} runs from {start} to {end}")
    return [range(start, end) for start, end in pairwise(offsets)]


def checked_on_device(call: Call, *, equal_lengths: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Enqueue the same checks, with no host sync, and return the offsets to go on with."""
    of_queries, of_keys = call.cu_seqlens_q.contiguous(), call.cu_seqlens_k.contiguous()
    if has_kernel("checked_offsets", of_queries.device.type):
        # Attention takes the kernel's copy, so that a compiler can neither drop the check nor move it later.
        limits = (call.q.shape[0], call.k.shape[0], call.max_seqlen_q, call.max_seqlen_k)
        return torch.ops.kiln.checked_offsets.default(of_queries, of_keys, *limits, equal_lengths), of_keys

    valid = _well_formed(of_queries, call.q.shape[0], call.max_seqlen_q)
    valid = valid & _well_formed(of_keys, call.k.shape[0], call.max_seqlen_k)
    require(valid, f"flash_attn_varlen_func: cu_seqlens {_RULE}")
    if equal_lengths:
        require(
            (of_queries == of_keys).all(),
            "flash_attn_varlen_func: causal attention on this device needs equal query and key lengths",
        )
    return of_queries, of_keys


def _well_formed(offsets: torch.Tensor, tokens: int, longest: int) -> torch.Tensor:
    starts, ends = offsets[:-1], offsets[1:]
    return (offsets[0] == 0) & (offsets[-1] == tokens) & ((starts <= ends) & (ends - starts <= longest)).all()
