"""Attention on Ascend by npu_fusion_attention, since ATen's flash operator has no NPU kernel."""

import functools
from itertools import accumulate

import torch

from kiln_compat._attention.call import Call, Result, unsupported
from kiln_compat._attention.offsets import read_sequences
from kiln_compat._ops.checks import is_capturing

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
OPTIONS = ("dropout_p", "window_size")

_FULL, _CAUSAL_FROM_BOTTOM_RIGHT, _BAND = 0, 3, 4  # values of sparse_mode
_UNLIMITED = 2**31 - 1
_MAX_SEQUENCES = 1024


def attend(call: Call) -> Result:
    import torch_npu

    if is_capturing("npu"):
        raise unsupported(call, "graph capture", "npu_fusion_attention forbids it: call it outside the graph.")
    # The operator takes its lengths on the host, and does not define the output of a query that sees no key.
    sequences = [(call.sighted(queries, keys), keys) for queries, keys in read_sequences(call)]
    sequences = [(queries, keys) for queries, keys in sequences if queries]
    if not sequences:
        return call.nothing_seen()
    if len(sequences) > _MAX_SEQUENCES:
        raise unsupported(call, f"more than {_MAX_SEQUENCES} sequences", "Split the batch.")
    queries, keys = zip(*sequences, strict=True)
    query_rows, key_rows = _rows(queries, call.q), _rows(keys, call.k)

    mode = _BAND if call.is_local() else _FULL if call.right is None else _CAUSAL_FROM_BOTTOM_RIGHT
    output = torch_npu.npu_fusion_attention(
        _select(call.q, query_rows),
        _select(call.k, key_rows),
        _select(call.v, key_rows),
        call.q.shape[1],
        "TND",
        atten_mask=None if mode == _FULL else _mask(call.q.device),  # without one, every mode is full
        scale=call.scale,
        keep_prob=1 - call.dropout_p,
        pre_tockens=_UNLIMITED if call.left is None else min(call.left, _UNLIMITED),
        next_tockens=_UNLIMITED if call.right is None else min(call.right, _UNLIMITED),
        actual_seq_qlen=list(accumulate(map(len, queries))),
        actual_seq_kvlen=list(accumulate(map(len, keys))),
        sparse_mode=mode,
    )[0]
    if query_rows is not None:
        output = output.new_zeros(call.q.shape).index_copy(0, query_rows, output)
    return output, None


def _rows(ranges: tuple[range, ...], tokens: torch.Tensor) -> torch.Tensor | None:
    """None if that is all of them."""
    if sum(map(len, ranges)) == tokens.shape[0]:
        return None
    return torch.cat([torch.arange(rows.start, rows.stop) for rows in ranges]).to(tokens.device)


def _select(tokens: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    return tokens if rows is None else tokens.index_select(0, rows)


@functools.cache
def _mask(device: torch.device) -> torch.Tensor:
    """The one mask that the sparse modes take, whatever the lengths. True is hidden.

    It outlives the call. So it is made by a blocking copy, to be ready on every stream, and outside inference
    mode, so that a later backward pass may save it.
    """
    with torch.inference_mode(False):
        return torch.ones(2048, 2048, dtype=torch.bool, device="cpu").triu(1).to(device)
