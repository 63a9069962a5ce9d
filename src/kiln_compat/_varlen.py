"""flash_attn_varlen_func, which checks a call and hands it to the adapter of the tensors' device."""

import importlib
import operator
from typing import Any

import torch

from kiln_compat._attention.call import Call, check, malformed, unsupported
from kiln_compat._vendors import VENDORS

# Each has DTYPES, the OPTIONS of Call.options_used that it honours, and attend(call).
_ADAPTERS = {vendor.DEVICE.type: importlib.import_module(f"{vendor.__name__}.attention") for vendor in VENDORS}


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
) -> Any:
    """Attention over packed sequences, with the signature and meaning of FlashAttention 2's function.

    q is (tokens, heads, head size); k and v may have fewer heads. Causal masks and windows are aligned to the
    bottom right, and a query that sees no key gives zeros. An option that the device's kernel cannot honour
    raises NotImplementedError: none is ignored.
    """
    if len(window_size) != 2:
        raise malformed(f"window_size must be (left, right), with -1 for no limit, not {window_size}")
    left, right = window_size
    call = Call(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        _as_int("max_seqlen_q", max_seqlen_q),
        _as_int("max_seqlen_k", max_seqlen_k),
        dropout_p,
        _default_scale(q) if softmax_scale is None else softmax_scale,
        left if left >= 0 else None,
        0 if causal else right if right >= 0 else None,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
    )
    check(call)

    adapter = _ADAPTERS.get(q.device.type)
    if adapter is None:
        raise unsupported(call, "this device", f"Use one of: {', '.join(_ADAPTERS)}.")
    if q.dtype not in adapter.DTYPES:
        raise unsupported(call, str(q.dtype), "Convert q, k and v to torch.bfloat16 or torch.float16.")
    if block_table is not None:
        raise unsupported(call, "block_table", "Gather the pages into packed k and v.")
    for option in call.options_used():
        if option not in adapter.OPTIONS:
            raise unsupported(call, option, "Its kernel cannot honour that argument: leave it at its default.")
    if return_attn_probs and dropout_p > 0:
        raise unsupported(call, "return_attn_probs with dropout", "The dropout mask is not available.")

    output, log_sum_exp = adapter.attend(call)
    # Without dropout, FlashAttention's third result is empty too.
    return (output, log_sum_exp, q.new_empty(0)) if return_attn_probs else output


def _default_scale(q: torch.Tensor) -> float:
    return float(q.shape[2] ** -0.5) if q.dim() == 3 and q.shape[2] > 0 else 1.0  # `check` refuses the others


def _as_int(name: str, value: Any) -> Any:
    try:
        return value if isinstance(value, (int, torch.SymInt)) else operator.index(value)
    except TypeError:
        raise malformed(f"{name} must be an int, not {value!r}") from None
