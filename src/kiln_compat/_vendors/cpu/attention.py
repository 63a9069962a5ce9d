"""Attention on the CPU: scaled_dot_product_attention, a sequence at a time."""

import torch

from kiln_compat._attention.call import Call, Result
from kiln_compat._attention.offsets import read_sequences

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
OPTIONS = ("dropout_p", "window_size", "softcap", "alibi_slopes", "deterministic", "return_attn_probs")

_QUERIES_AT_ONCE = 1024  # keeps the mask of a long sequence from growing with the square of its length


def attend(call: Call) -> Result:
    output, log_sum_exp = call.nothing_seen()
    assert log_sum_exp is not None
    for sequence, (queries, keys) in enumerate(read_sequences(call)):
        sighted = call.sighted(queries, keys)
        for start in range(0, len(sighted), _QUERIES_AT_ONCE):
            rows = sighted[start : start + _QUERIES_AT_ONCE]
            # Where the queries stand among the keys, with the last query on the last key.
            places = range(rows.start - queries.stop + len(keys), rows.stop - queries.stop + len(keys))
            first = 0 if call.left is None else max(places[0] - call.left, 0)
            seen = range(first, len(keys) if call.right is None else min(places.stop + call.right, len(keys)))

            q = _heads_first(call.q, rows)
            k, v = (_heads_first(tokens, keys[seen.start : seen.stop]) for tokens in (call.k, call.v))
            bias = _bias(call, sequence, places, seen)
            if call.softcap > 0 or call.return_attn_probs:
                block, log_sum_exp[:, rows.start : rows.stop] = _by_scores(call, q, k, v, bias)
            else:
                block = torch.nn.functional.scaled_dot_product_attention(
                    q, k, v, bias, call.dropout_p, scale=call.scale, enable_gqa=True
                )
            output[rows.start : rows.stop] = block[0].transpose(0, 1)
    return output, log_sum_exp


def _heads_first(tokens: torch.Tensor, rows: range) -> torch.Tensor:
    """In at least float32, which also spares ALiBi's bias from being rounded to half precision."""
    wide = torch.promote_types(tokens.dtype, torch.float32)
    return tokens[rows.start : rows.stop].transpose(0, 1).unsqueeze(0).to(wide)


def _bias(call: Call, sequence: int, places: range, seen: range) -> torch.Tensor | None:
    if call.left is None and call.right is None and call.alibi_slopes is None:
        return None
    ahead = _arange(seen) - _arange(places)[:, None]
    bias = torch.zeros_like(ahead, dtype=torch.promote_types(call.q.dtype, torch.float32))
    if call.left is not None:
        bias.masked_fill_(ahead < -call.left, -torch.inf)
    if call.right is not None:
        bias.masked_fill_(ahead > call.right, -torch.inf)
    if call.alibi_slopes is None:
        return bias
    slopes = call.alibi_slopes if call.alibi_slopes.dim() == 1 else call.alibi_slopes[sequence]
    return bias - slopes.to(bias.dtype)[None, :, None, None] * ahead.abs()


def _arange(numbers: range) -> torch.Tensor:
    return torch.arange(numbers.start, numbers.stop, dtype=torch.int32, device="cpu")


def _by_scores(
    call: Call, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """For what SDPA does not offer: capping the scores, and their log-sum-exp."""
    k, v = (tokens.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tokens in (k, v))
    scores = q @ k.mT * call.scale
    if call.softcap > 0:
        scores = (scores / call.softcap).tanh() * call.softcap
    if bias is not None:
        scores = scores + bias
    weights = torch.nn.functional.dropout(scores.softmax(-1), call.dropout_p)
    return weights @ v, scores.detach().logsumexp(-1)[0]
