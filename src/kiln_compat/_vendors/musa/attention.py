"""Attention on MUSA, where ATen's kernel is muDNN's.

It has no windows, lays its log-sum-exp out differently, and returns no seed with which to replay dropout.
"""

from kiln_compat._attention import aten
from kiln_compat._attention.call import Call, Result, unsupported

DTYPES = aten.DTYPES
OPTIONS = ()


def attend(call: Call) -> Result:
    # With unequal lengths its causal mask is not FlashAttention's, and it does not say so.
    causal = call.right == 0
    if causal and call.q.shape[0] != call.k.shape[0]:
        raise unsupported(
            call,
            "causal attention with unequal query and key lengths",
            "For one query in each sequence, causal=False gives the same result.",
        )
    packed = call._replace(q=call.q.contiguous(), k=call.k.contiguous(), v=call.v.contiguous())
    return aten.attend(packed, equal_lengths=causal)
