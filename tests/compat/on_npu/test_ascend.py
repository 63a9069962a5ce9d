"""What reaches npu_fusion_attention, and that MUSA's patches keep away from this device."""

import pytest
import torch
import torch_npu

import kiln_compat
from kiln_compat._vendors.ascend import attention


def attend(lengths, **options):
    x = torch.ones(sum(lengths), 2, 16, dtype=torch.half, device="npu")
    offsets = torch.tensor([0, *lengths]).cumsum(0).int().to("npu")
    return kiln_compat.flash_attn_varlen_func(x, x, x, offsets, offsets, max(lengths), max(lengths), **options)


def test_a_causal_call():
    attend([2, 0, 3], causal=True)
    call = torch_npu.calls[-1]
    assert (call["sparse_mode"], call["scale"], call["keep_prob"]) == (3, 0.25, 1)
    assert call["actual_seq_qlen"] == call["actual_seq_kvlen"] == [2, 5]


def test_the_cached_mask_outlives_inference_mode():
    attention._mask.cache_clear()
    with torch.inference_mode():
        attend([2], causal=True)
    assert not torch_npu.calls[-1]["atten_mask"].is_inference()


def test_the_operators_limit_on_sequences():
    assert attend([1] * 1024).shape[0] == 1024
    with pytest.raises(NotImplementedError, match="more than 1024 sequences"):
        attend([1] * 1025)


def test_nothing_is_overridden_or_borrowed():
    rows = {row["name"]: row for row in kiln_compat.status()}
    assert "vendor's own ATen operators" in rows["npu_kernels"]["reason"]
    assert all(rows[name]["state"] != "applied" for name in ("multinomial", "log", "inductor_heuristics"))
    assert "kiln_compat" not in torch._C._dispatch_dump("aten::multinomial")
