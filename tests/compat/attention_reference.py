"""FlashAttention's meaning, from its documentation, in float64 and with every score written out."""

import torch


def reference(
    q, k, v, cu_q, cu_k, *, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None
):
    """The output and the log-sum-exp."""
    q, k, v = (tokens.cpu().double() for tokens in (q, k, v))
    head_of_key = torch.arange(q.shape[1]) // (q.shape[1] // k.shape[1])
    outputs, sums = [], []
    for n in range(len(cu_q) - 1):
        queries = q[int(cu_q[n]) : int(cu_q[n + 1])]
        keys, values = (tokens[int(cu_k[n]) : int(cu_k[n + 1]), head_of_key] for tokens in (k, v))
        scores = torch.einsum("qhd,khd->hqk", queries, keys) * (softmax_scale or q.shape[2] ** -0.5)
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)

        i = torch.arange(len(queries))[:, None] + len(keys) - len(queries)
        j = torch.arange(len(keys))
        if alibi_slopes is not None:
            scores = scores - alibi_slopes.expand(len(cu_q) - 1, -1)[n, :, None, None] * (i - j).abs()
        hidden = (j > i) & causal
        hidden |= (j < i - window_size[0]) & (window_size[0] >= 0)
        hidden |= (j > i + window_size[1]) & (window_size[1] >= 0)
        blind = hidden.all(-1)

        scores = scores.masked_fill(hidden & ~blind[:, None], -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1) * ~blind[:, None], values))
        sums.append(scores.logsumexp(-1).masked_fill(blind, torch.inf))
    return torch.cat(outputs), torch.cat(sums, dim=1)
