"""One call of flash_attn_varlen_func, checked as far as it can be without reading a tensor."""

from typing import NamedTuple

import torch

# The output, and each query's log-sum-exp as (heads, tokens) from adapters that support return_attn_probs.
Result = tuple[torch.Tensor, torch.Tensor | None]


class Call(NamedTuple):
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    cu_seqlens_q: torch.Tensor
    cu_seqlens_k: torch.Tensor
    max_seqlen_q: int
    max_seqlen_k: int
    dropout_p: float
    scale: float
    # How far a query sees before and after its place among the keys; None is all the way. Causal is right=0.
    left: int | None
    right: int | None
    softcap: float
    alibi_slopes: torch.Tensor | None
    deterministic: bool
    return_attn_probs: bool

    def is_local(self) -> bool:
        return self.left is not None or self.right not in (None, 0)

    def is_empty(self) -> bool:
        return bool(self.q.shape[0] == 0 or self.k.shape[0] == 0)

    def sighted(self, queries: range, keys: range) -> range:
        """The queries of a sequence that see a key. The others come first, so masks stay aligned."""
        if not keys:
            return range(0)
        return queries if self.right is None else queries[-(len(keys) + self.right) :]

    def nothing_seen(self) -> Result:
        """FlashAttention's answer for queries that see no key: zeros, and a log-sum-exp of +inf."""
        output = torch.zeros_like(self.q, memory_format=torch.contiguous_format)
        if self.needs_gradients():  # zero ones
            output = output + (self.q[:0].sum() + self.k[:0].sum() + self.v[:0].sum())
        return output, self.q.new_full((self.q.shape[1], self.q.shape[0]), torch.inf, dtype=torch.float32)

    def needs_gradients(self) -> bool:
        return bool(torch.is_grad_enabled()) and any(tokens.requires_grad for tokens in (self.q, self.k, self.v))

    def options_used(self) -> list[str]:
        used = {
            "dropout_p": self.dropout_p > 0,
            "window_size": self.is_local(),
            "softcap": self.softcap > 0,
            "alibi_slopes": self.alibi_slopes is not None,
            "deterministic": self.deterministic,
            "return_attn_probs": self.return_attn_probs,
        }
        return [name for name, is_used in used.items() if is_used]


def malformed(problem: str) -> ValueError:
    return ValueError(f"flash_attn_varlen_func: {problem}")


def unsupported(call: Call, what: str, way_out: str) -> NotImplementedError:
    return NotImplementedError(f"flash_attn_varlen_func on {call.q.device.type} does not support {what}. {way_out}")


def check(call: Call) -> None:
    _check_tokens(call.q, call.k, call.v)
    for name, offsets in (("cu_seqlens_q", call.cu_seqlens_q), ("cu_seqlens_k", call.cu_seqlens_k)):
        if not isinstance(offsets, torch.Tensor) or offsets.dtype != torch.int32:
            raise malformed(f"{name} must be an int32 tensor, not {getattr(offsets, 'dtype', type(offsets))}")
        if offsets.dim() != 1 or offsets.shape[0] < 2:
            raise malformed(f"{name} must have the shape (sequences + 1,), not {tuple(offsets.shape)}")
        if offsets.device != call.q.device:
            raise malformed(f"{name} is on {offsets.device}; move it to {call.q.device}, where q is")
    sequences = call.cu_seqlens_q.shape[0] - 1
    if call.cu_seqlens_k.shape[0] - 1 != sequences:
        raise malformed(f"cu_seqlens_q has {sequences} sequences and cu_seqlens_k {call.cu_seqlens_k.shape[0] - 1}")
    for name, longest, tokens in (("q", call.max_seqlen_q, call.q), ("k", call.max_seqlen_k, call.k)):
        if longest * sequences < tokens.shape[0]:
            raise malformed(
                f"{sequences} sequences of at most max_seqlen_{name}={longest} tokens "
                f"cannot hold the {tokens.shape[0]} in {name}"
            )
    if not 0 <= call.dropout_p < 1:
        raise malformed(f"dropout_p must be at least 0 and below 1, not {call.dropout_p}")
    if (slopes := call.alibi_slopes) is not None:
        heads = call.q.shape[1]
        if slopes.shape not in ((heads,), (sequences, heads)) or slopes.device != call.q.device:
            raise malformed(f"alibi_slopes must be ({heads},) or ({sequences}, {heads}), on the device of q")


def _check_tokens(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    if not (q.dim() == k.dim() == v.dim() == 3):
        raise malformed(f"q, k and v must be (tokens, heads, head size), not {_shapes(q, k, v)}")
    if k.shape != v.shape or q.shape[2] != k.shape[2] or q.shape[2] == 0:
        raise malformed(f"k and v need one shape, and the head size of q, not {_shapes(q, k, v)}")
    if q.shape[1] == 0 or k.shape[1] == 0 or q.shape[1] % k.shape[1] != 0:
        raise malformed(f"the {q.shape[1]} heads of q must be a multiple of the {k.shape[1]} heads of k and v")
    if not (q.dtype == k.dtype == v.dtype):
        raise malformed(f"q, k and v need one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    if not (q.device == k.device == v.device):
        raise malformed(f"q, k and v need one device, not {q.device}, {k.device} and {v.device}")


def _shapes(*tensors: torch.Tensor) -> str:
    return ", ".join(str(tuple(tensor.shape)) for tensor in tensors)
