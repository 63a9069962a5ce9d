"""Variable-length attention by aten::_flash_attention_forward, on the caller's current stream."""

import torch

from kiln_compat._attention.call import Call, Result
from kiln_compat._attention.offsets import checked_on_device

DTYPES = (torch.float16, torch.bfloat16)
_HEAD_SIZE_STEP = 8


def attend(call: Call, *, equal_lengths: bool = False, bounds: tuple[int, int] | None = None) -> Result:
    """`equal_lengths` is for a kernel that needs them. `bounds` replaces the max_seqlens that it is told."""
    of_queries, of_keys = checked_on_device(call, equal_lengths=equal_lengths)
    if call.is_empty():
        return call.nothing_seen()

    head_size = call.q.shape[2]
    padding = -head_size % _HEAD_SIZE_STEP
    # For "no window", some kernels take -1 and all take None.
    left, right = (call.left, call.right) if call.is_local() else (None, None)
    output, log_sum_exp, *_ = torch.ops.aten._flash_attention_forward.default(
        _packed(call.q, padding),
        _packed(call.k, padding),
        _packed(call.v, padding),
        of_queries,
        of_keys,
        *(bounds or (call.max_seqlen_q, call.max_seqlen_k)),
        call.dropout_p,
        call.right == 0,
        False,
        scale=call.scale,
        window_size_left=left,
        window_size_right=right,
    )
    return output[..., :head_size] if padding else output, log_sum_exp


def _packed(tokens: torch.Tensor, padding: int) -> torch.Tensor:
    """Heads as the kernels load them: without gaps, and a whole number of 16-byte words apart."""
    if padding:
        return torch.nn.functional.pad(tokens, (0, padding)).contiguous()
    token_stride, head_stride, element_stride = tokens.stride()
    start = 0 if torch.compiler.is_compiling() else tokens.storage_offset()  # Inductor aligns its inputs itself
    if element_stride == 1 and all(n % _HEAD_SIZE_STEP == 0 for n in (start, token_stride, head_stride)):
        return tokens
    return tokens.clone(memory_format=torch.contiguous_format)
