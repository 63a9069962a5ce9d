import inspect
from itertools import accumulate
from unittest import mock

import pytest
import torch
from compat.attention_reference import reference

from kiln_compat import _varlen, flash_attn_varlen_func
from kiln_compat._vendors.cuda import attention as cuda_attention

TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 1e-4}
LENGTHS = {
    "equal": ([5, 70, 1, 33], [5, 70, 1, 33]),
    "equal-with-empty": ([0, 9, 0, 20, 0], [0, 9, 0, 20, 0]),
    "more-keys": ([3, 17, 1], [40, 17, 66]),
    "more-queries": ([40, 9, 70], [3, 9, 20]),
    "one-side-empty": ([4, 0, 6, 3], [0, 7, 8, 0]),
    "decode": ([1, 1, 1], [30, 1, 300]),
    "decode-with-empty": ([1, 0, 1], [30, 5, 12]),
    "no-queries": ([0, 0], [3, 4]),
    "no-keys": ([3, 4], [0, 0]),
}
MASKS = {
    "full": {},
    "causal": {"causal": True},
    "causal-as-window": {"window_size": (-1, 0)},
    "sliding": {"causal": True, "window_size": (7, -1)},
    "band": {"window_size": (5, 3)},
    "left-only": {"window_size": (4, -1)},
    "far-right": {"window_size": (-1, 25)},
    "diagonal": {"window_size": (0, 0)},
}


def batch(device, q_lengths, k_lengths, dtype=torch.float16, heads=(4, 2), head_size=64):
    torch.manual_seed(0)
    q = torch.randn(sum(q_lengths), heads[0], head_size) * 2
    k, v = torch.randn(2, sum(k_lengths), heads[1], head_size)
    offsets = [torch.tensor([0, *accumulate(lengths)], dtype=torch.int32) for lengths in (q_lengths, k_lengths)]
    tensors = [x.to(device, dtype) for x in (q, k, v)] + [x.to(device) for x in offsets]
    return [*tensors, max(q_lengths), max(k_lengths)]


def assert_right(output, arguments, **options):
    q = arguments[0]
    assert (output.dtype, output.device) == (q.dtype, q.device)
    expected, _ = reference(*(x.cpu() for x in arguments[:5]), **options)
    torch.testing.assert_close(output.cpu().double(), expected, atol=TOLERANCE[q.dtype], rtol=0)


def test_signature_is_flash_attentions():
    parameters = inspect.signature(flash_attn_varlen_func).parameters.values()
    assert ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default}" for p in parameters) == (
        "q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, softmax_scale=None, "
        "causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, deterministic=False, "
        "return_attn_probs=False, block_table=None"
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("head_size", [64, 128, 20])
@pytest.mark.parametrize("heads", [(4, 4), (6, 2), (4, 1)], ids=["mha", "gqa", "mqa"])
@pytest.mark.parametrize("causal", [False, True])
def test_dtypes_and_heads(device, dtype, head_size, heads, causal):
    arguments = batch(device, *LENGTHS["equal"], dtype, heads, head_size)
    assert_right(flash_attn_varlen_func(*arguments, causal=causal), arguments, causal=causal)


@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("mask", MASKS)
def test_lengths_and_masks(device, complaint, lengths, mask):
    arguments, options = batch(device, *LENGTHS[lengths]), MASKS[mask]
    if device.type == "musa" and mask not in ("full", "causal", "causal-as-window"):
        assert "does not support window_size" in complaint("flash_attn_varlen_func", *arguments, **options)
    elif device.type == "musa" and mask != "full" and not lengths.startswith("equal"):
        assert "equal query and key lengths" in complaint("flash_attn_varlen_func", *arguments, **options)
    else:
        assert_right(flash_attn_varlen_func(*arguments, **options), arguments, **options)


@pytest.mark.parametrize("options", [{"causal": True}, {"window_size": (600, 30)}], ids=["causal", "band"])
def test_long_sequences(device, options):
    if device.type == "musa":
        pytest.skip("its stand-in is the reference")
    arguments = batch(device, [1100, 1030], [2100, 1000], heads=(1, 1))
    assert_right(flash_attn_varlen_func(*arguments, **options), arguments, **options)


def test_scale_loose_bounds_and_views_of_a_packed_projection(device):
    arguments = batch(device, [9, 30], [9, 30], heads=(2, 2))
    arguments[:3] = torch.stack(arguments[:3], dim=1).unbind(1)
    arguments[1] = torch.nn.functional.pad(arguments[1], (1, 7))[..., 1:65]  # misaligned
    arguments[2] = arguments[2].mT.contiguous().mT
    arguments[3] = arguments[3].repeat_interleave(2)[::2]
    arguments[5:] = 512, torch.tensor(64)
    assert_right(flash_attn_varlen_func(*arguments, softmax_scale=0.03), arguments, softmax_scale=0.03)


def like_cudas_kernel(q, k, v, cu_q, cu_k, max_q, max_k, dropout_p, causal, debug, **options):
    """Right, but for the two conclusions that FlashAttention 2's mha_varlen_fwd draws from max_seqlen."""
    sides = (options.get(f"window_size_{side}") for side in ("left", "right"))
    window = tuple(-1 if side is None or side >= max_k else side for side in sides)
    if max_q == 1 and q.shape[1] > k.shape[1] and window == (-1, -1):
        q = q.reshape(len(cu_q) - 1, *q.shape[1:])  # one query for each sequence
    output, sums = reference(q, k, v, cu_q, cu_k, softmax_scale=options["scale"], causal=causal, window_size=window)
    return output.to(q.dtype), sums.float(), *[q.new_empty(0)] * 3


@pytest.fixture
def as_on_cuda(monkeypatch):
    monkeypatch.setitem(_varlen._ADAPTERS, "cpu", cuda_attention)
    kernel = mock.Mock(side_effect=like_cudas_kernel)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", kernel, "CPU")
        yield kernel


@pytest.mark.parametrize(("lengths", "mask"), [("decode-with-empty", "full"), ("more-queries", "far-right")])
def test_cudas_kernel_is_kept_from_reading_too_much_into_max_seqlen(as_on_cuda, monkeypatch, lengths, mask):
    arguments, options = batch("cpu", *LENGTHS[lengths]), MASKS[mask]
    assert_right(flash_attn_varlen_func(*arguments, **options), arguments, **options)

    monkeypatch.setattr(cuda_attention, "_safe_bounds", lambda call: (call.max_seqlen_q, call.max_seqlen_k))
    with pytest.raises((AssertionError, RuntimeError), match=r"not close|invalid for input"):
        assert_right(flash_attn_varlen_func(*arguments, **options), arguments, **options)


def test_plain_decoding_keeps_the_fast_path_of_cudas_kernel(as_on_cuda):
    arguments = batch("cpu", *LENGTHS["decode"])
    assert_right(flash_attn_varlen_func(*arguments), arguments)
    assert as_on_cuda.call_args.args[5:7] == (1, 300)


def test_side_stream(device):
    """The queries arrive late on a side stream, so attention on any other reads zeros."""
    if device.type == "cpu":
        pytest.skip("a CPU has no streams")
    accelerator = getattr(torch, device.type)
    side, arguments = accelerator.Stream(), batch(device, *LENGTHS["equal"])

    def attend_on(stream):
        late = torch.zeros_like(arguments[0])
        accelerator.synchronize()
        with accelerator.stream(side):
            torch.cuda._sleep(100_000_000) if device.type == "cuda" else late[0] @ late[0].T
            late.copy_(arguments[0])
            with accelerator.stream(stream):
                output = flash_attn_varlen_func(late, *arguments[1:], causal=True)
        accelerator.synchronize()
        return output

    assert_right(attend_on(side), arguments, causal=True)
    with pytest.raises(AssertionError, match="not close"):
        assert_right(attend_on(accelerator.default_stream()), arguments, causal=True)


def test_no_host_sync(device, no_sync):
    arguments = batch(device, *LENGTHS["equal"])
    if device.type == "npu":
        with no_sync(), pytest.raises(NotImplementedError, match="graph capture"):
            flash_attn_varlen_func(*arguments, causal=True)
        return
    with no_sync():
        output = flash_attn_varlen_func(*arguments, causal=True)
    assert_right(output, arguments, causal=True)


@pytest.mark.parametrize(
    ("option", "value", "honoured_on"),
    [
        ("softcap", 1.5, ["cpu"]),
        ("alibi_slopes", torch.tensor([0.5, 0.2, 0.1, 0.0]), ["cpu"]),
        ("alibi_slopes", torch.rand(3, 4), ["cpu"]),
        ("deterministic", True, ["cpu", "cuda"]),
        ("block_table", torch.zeros(3, 1, dtype=torch.int32), []),
    ],
)
def test_an_option_is_honoured_or_refused(device, option, value, honoured_on):
    arguments = batch(device, *LENGTHS["more-keys"])
    given = {option: value.to(device) if isinstance(value, torch.Tensor) else value}
    if device.type in honoured_on:
        meaning = {} if option == "deterministic" else given
        assert_right(flash_attn_varlen_func(*arguments, **given), arguments, **meaning)
    else:
        with pytest.raises(NotImplementedError, match=option):
            flash_attn_varlen_func(*arguments, **given)


@pytest.mark.parametrize("lengths", ["more-queries", "one-side-empty", "decode", "no-keys"])
def test_log_sum_exp(device, lengths):
    arguments = batch(device, *LENGTHS[lengths])
    if device.type in ("musa", "npu"):
        with pytest.raises(NotImplementedError, match="return_attn_probs"):
            flash_attn_varlen_func(*arguments, return_attn_probs=True)
        return
    output, log_sum_exp, _ = flash_attn_varlen_func(*arguments, causal=True, return_attn_probs=True)
    assert_right(output, arguments, causal=True)
    expected = reference(*(x.cpu() for x in arguments[:5]), causal=True)[1]
    torch.testing.assert_close(log_sum_exp.cpu(), expected.float(), atol=2e-3, rtol=0)


def test_dropout(device):
    arguments = batch(device, [400], [1])
    arguments[2].fill_(1)
    if device.type == "musa":
        with pytest.raises(NotImplementedError, match="dropout_p"):
            flash_attn_varlen_func(*arguments, dropout_p=0.75)
        return
    output = flash_attn_varlen_func(*arguments, dropout_p=0.75).cpu()
    assert output.unique().tolist() == [0, 4] and 0.7 < (output == 0).float().mean() < 0.8


def test_gradients(device):
    if device.type in ("musa", "npu"):
        pytest.skip("the stand-ins have no backward kernels")
    arguments = batch(device, *LENGTHS["more-keys"])
    tokens = [x.requires_grad_() for x in arguments[:3]]
    options = {"causal": True, "window_size": (20, -1)}
    actual = torch.autograd.grad(flash_attn_varlen_func(*arguments, **options).sin().sum(), tokens)
    expected = torch.autograd.grad(reference(*arguments[:5], **options)[0].sin().sum(), tokens)
    torch.testing.assert_close(actual, expected, atol=2e-2, rtol=1e-2)


def test_traces_as_one_graph(device):
    if device.type != "cuda":
        pytest.skip("the others read the offsets on the host, or are unknown to Dynamo")
    compiled = torch.compile(flash_attn_varlen_func, fullgraph=True)
    for lengths in ("equal", "more-keys"):
        arguments = batch(device, *LENGTHS[lengths])
        assert_right(compiled(*arguments, causal=True), arguments, causal=True)


@pytest.mark.parametrize(
    ("position", "spoil", "message"),
    [
        (0, lambda q: q[None], "must be .tokens, heads, head size."),
        (0, lambda q: q[..., :32], "the head size of q"),
        (0, lambda q: q[:, :3], "multiple of the 2 heads"),
        (0, lambda q: q.bfloat16(), "one dtype"),
        (1, lambda k: k.to("meta"), "one device"),
        (2, lambda v: v[1:], "k and v need one shape"),
        (3, lambda offsets: offsets.long(), "cu_seqlens_q must be an int32 tensor"),
        (3, lambda offsets: offsets.tolist(), "cu_seqlens_q must be an int32 tensor"),
        (3, lambda offsets: offsets[None], "sequences . 1"),
        (4, lambda offsets: offsets[:-1], "has 2 sequences and cu_seqlens_k 1"),
        (4, lambda offsets: offsets.to("meta"), "move it to"),
        (5, lambda longest: 2, "cannot hold the 10"),
        (6, float, "max_seqlen_k must be an int"),
    ],
)
def test_malformed_tensors(device, position, spoil, message):
    arguments = batch(device, [4, 6], [4, 6])
    arguments[position] = spoil(arguments[position])
    with pytest.raises(ValueError, match=message):
        flash_attn_varlen_func(*arguments)


@pytest.mark.parametrize("option", [{"dropout_p": 1.0}, {"window_size": (3,)}, {"alibi_slopes": torch.ones(3)}])
def test_malformed_options(device, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        flash_attn_varlen_func(*batch(device, [4], [4]), **option)


def test_a_dtype_that_no_kernel_takes(device):
    with pytest.raises(NotImplementedError, match="Convert q, k and v"):
        flash_attn_varlen_func(*batch(device, [4], [4], torch.int32))


@pytest.mark.parametrize("side", [3, 4], ids=["q", "k"])
@pytest.mark.parametrize(
    "offsets",
    [[1, 4, 8, 12], [0, 4, 8, 11], [0, 4, 8, 13], [0, 7, 6, 12], [0, 1, 2, 12]],
    ids=["late-start", "short", "past-the-end", "falling", "over-max-seqlen"],
)
def test_malformed_offsets(device, complaint, side, offsets):
    arguments = batch(device, [4, 4, 4], [4, 4, 4])
    arguments[side] = torch.tensor(offsets, dtype=torch.int32).to(device)
    arguments[5:] = 8, 8
    assert "must rise from 0 to the number of tokens" in complaint("flash_attn_varlen_func", *arguments)
