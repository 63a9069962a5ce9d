"""Attention on CUDA, where ATen's kernel is FlashAttention 2, built without ALiBi and soft-capping."""

from kiln_compat._attention import aten
from kiln_compat._attention.call import Call, Result, unsupported

DTYPES = aten.DTYPES
OPTIONS = ("dropout_p", "window_size", "deterministic", "return_attn_probs")


def attend(call: Call) -> Result:
    if call.deterministic and call.needs_gradients():  # the forward pass always is
        raise unsupported(call, "deterministic gradients", "Use torch.use_deterministic_algorithms instead.")
    return aten.attend(call, bounds=_safe_bounds(call))


def _safe_bounds(call: Call) -> tuple[int, int]:
    """The kernel reads more into max_seqlen than an upper bound. These keep it from guessing wrong."""
    max_q, max_k = call.max_seqlen_q, call.max_seqlen_k
    if max_q == 1 and call.q.shape[0] != call.cu_seqlens_q.shape[0] - 1:
        max_q = 2  # it would take every sequence to have exactly one query
    if call.is_local():
        max_k = max(max_q, max_k)  # it takes a window of max_k to be unlimited, though queries may reach further
    return max_q, max_k
