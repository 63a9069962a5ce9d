"""Stands in for torch_npu. npu_fusion_attention follows its manual, and gives NaN where that is silent."""

import sys
from itertools import pairwise

import host_device
import torch

host_device.install("npu", sys.modules[__name__])
calls = []


def npu_fusion_attention(query, key, value, head_num, input_layout, **options):
    assert input_layout == "TND" and head_num == query.shape[1]
    assert not torch.npu.is_current_stream_capturing()
    calls.append(options)
    return host_device.on_host(_attend, query, key, value, **options), None, None, None, 0, 0, 0


def _attend(
    query,
    key,
    value,
    *,
    actual_seq_qlen,
    actual_seq_kvlen,
    atten_mask=None,
    scale=1.0,
    keep_prob=1.0,
    pre_tockens=2**31 - 1,
    next_tockens=2**31 - 1,
    sparse_mode=0,
):
    assert type(actual_seq_qlen) is list and 1 <= len(actual_seq_qlen) <= 1024
    assert (actual_seq_qlen[-1], actual_seq_kvlen[-1]) == (len(query), len(key))
    if atten_mask is not None:
        assert torch.equal(atten_mask, torch.ones(2048, 2048, dtype=torch.bool).triu(1))
    key, value = (tokens.repeat_interleave(query.shape[1] // key.shape[1], 1) for tokens in (key, value))

    outputs = []
    for rows, columns in zip(pairwise([0, *actual_seq_qlen]), pairwise([0, *actual_seq_kvlen]), strict=True):
        q, k, v = query[slice(*rows)].float(), key[slice(*columns)].float(), value[slice(*columns)].float()
        scores = torch.einsum("qhd,khd->hqk", q, k) * scale
        if atten_mask is not None:
            everything, shift = torch.ones(len(q), len(k), dtype=torch.bool), len(k) - len(q)
            visible = {
                2: everything.tril(),
                3: everything.tril(shift),
                4: everything.tril(shift + next_tockens).triu(shift - pre_tockens),
            }[sparse_mode]
            scores.masked_fill_(~visible, -torch.inf)
        weights = torch.nn.functional.dropout(scores.softmax(-1), 1 - keep_prob)
        outputs.append(torch.einsum("hqk,khd->qhd", weights, v) if len(k) else torch.full_like(q, torch.nan))
    return torch.cat(outputs).to(query.dtype)
