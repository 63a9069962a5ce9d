"""The self-test's device checks: each passes on what is sound, and fails on the fault it was written for."""

import types

import pytest
import torch
from compat.builds import BYTECODE, DEVICE

import kiln_compat
from kiln_compat import _heuristics
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared
from kiln_selftest.suites.device import all_reduce
from kiln_selftest.suites.device import test_attention as attention
from kiln_selftest.suites.device import test_graphs as graphs
from kiln_selftest.suites.device import test_inductor as inductor
from kiln_selftest.suites.device import test_numerics as numerics
from kiln_selftest.suites.device import test_ops as op_checks

tolerance = Manifest().tolerance
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="once is enough")


@pytest.fixture
def accelerator(device):
    if device.type == "cpu":
        pytest.skip("a CPU has no graphs or streams")
    return getattr(torch, device.type)


def outcome(check, *arguments):
    try:
        check(*arguments)
    except Declared as declared:
        return declared.outcome
    except AssertionError:
        return "failed"
    return "passed"


def with_attention(function):
    return types.SimpleNamespace(flash_attn_varlen_func=function)


@pytest.mark.parametrize("name", attention.BATCHES)
def test_attention_passes_or_is_refused_openly(device, name):
    refused = device.type == "musa" and name in ("unequal-causal", "window")
    expected = "skipped" if refused else "passed"
    assert outcome(attention.test_varlen_attention, kiln_compat, device, tolerance, name) == expected


@on_cpu
@pytest.mark.parametrize(("limit", "name"), [(512, "grouped-heads"), (2048, "causal")])
def test_a_mask_that_is_lost_past_a_position(device, limit, name):
    def forgetful(*arguments, causal, window_size):
        output = kiln_compat.flash_attn_varlen_func(*arguments, causal=causal)
        end = arguments[3][1]
        output[limit:end] = kiln_compat.flash_attn_varlen_func(*arguments)[limit:end]
        return output

    assert outcome(attention.test_varlen_attention, with_attention(forgetful), device, tolerance, name) == "failed"


@on_cpu
def test_sdpa_that_ignores_its_mask_past_512(device, monkeypatch):
    real = torch.nn.functional.scaled_dot_product_attention

    def forgetful(q, k, v, attn_mask):
        return real(q, k, v, attn_mask | (torch.arange(q.shape[2])[:, None] >= 512))

    arguments = (device, tolerance, 530, 2100, "float16")
    assert outcome(attention.test_sdpa, *arguments) == "passed"
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", forgetful)
    assert outcome(attention.test_sdpa, *arguments) == "failed"


@on_cpu
def test_a_missing_kernel_is_left_for_the_runner_to_judge(device):
    def missing(*arguments, **options):
        raise NotImplementedError("Could not run 'aten::_flash_attention_forward'")

    with pytest.raises(NotImplementedError):
        attention.test_varlen_attention(with_attention(missing), device, tolerance, "window")


@on_cpu
def test_indices_that_wrap_around():
    x = torch.rand(10, 4) + 1
    sound, wrapping = (lambda x: x * 3), (lambda x: x[torch.arange(len(x)) % 8] * 3)
    assert outcome(numerics.require_whole_equals_slices, {"mul": sound}, x, 1e-2) == "passed"
    assert outcome(numerics.require_whole_equals_slices, {"mul": wrapping}, x, 1e-2) == "failed"


@on_cpu
def test_large_tensors_are_not_run_on_a_small_card(device):
    small = types.SimpleNamespace(empty_cache=lambda: None, mem_get_info=lambda: (2**33, 2**33))
    assert outcome(numerics.test_large_tensors, device, small, tolerance) == "not-run"


def test_a_sampler_that_is_one_off(device):
    one_off = types.SimpleNamespace(ops=types.SimpleNamespace(sample=lambda x: kiln_compat.ops.sample(x) - 1))
    assert outcome(op_checks.test_sample, kiln_compat, device, "float32") == "passed"
    assert outcome(op_checks.test_sample, one_off, device, "float32") == "failed"


def test_graphs(device, accelerator):
    arguments = (kiln_compat, device, accelerator)
    graphs.test_graph_ops(*arguments, "sample")
    graphs.test_graph_ops(*arguments, "multinomial")
    graphs.test_graph_log(
        types.SimpleNamespace(getfixturevalue=lambda _: kiln_compat), *arguments[1:], tolerance, "ops"
    )
    expected = "skipped" if device.type == "npu" else "passed"
    assert outcome(attention.test_graph_attention, *arguments, tolerance) == expected


def test_attention_on_the_wrong_stream(device, accelerator, monkeypatch):
    def astray(*arguments, **options):
        with accelerator.stream(accelerator.default_stream()):
            return kiln_compat.flash_attn_varlen_func(*arguments, **options)

    if device.type != "cuda":
        monkeypatch.setattr(attention, "_DELAY_IN_MATMULS", 1)  # enough for a stand-in's stream to fall behind
    check = attention.test_varlen_attention_on_side_stream
    assert outcome(check, kiln_compat, device, accelerator, tolerance) == "passed"
    assert outcome(check, with_attention(astray), device, accelerator, tolerance) == "failed"


def test_replays_that_repeat_or_ignore_the_seed(device, accelerator):
    def unseeded(weights):
        return (weights * (torch.arange(weights.shape[1], device=device) == counter.add_(1))).argmax(-1)

    counter = torch.zeros((), device=device)
    with pytest.raises(AssertionError, match="does not advance"):
        graphs.require_sound_replays(accelerator, device, lambda weights: weights.argmax(-1))
    with pytest.raises(AssertionError, match="the same seed drew other indices"):
        graphs.require_sound_replays(accelerator, device, unseeded)


@pytest.mark.rehearsal
@pytest.mark.skipif(DEVICE != "musa" or torch.__version__ < "2.9", reason="needs borrowed heuristics")
def test_a_matmul_without_its_template(device, monkeypatch):
    import host_device_inductor  # noqa: F401

    with monkeypatch.context() as patch:
        patch.setattr(_heuristics, "_PORTABLE", ())
        with pytest.raises(Declared, match="has no mm template"):
            inductor.test_inductor_matmul(device, tolerance, "mm")
        patch.setattr("torch._inductor.utils.is_big_gpu", lambda device: False)
        torch._dynamo.reset()
        assert outcome(inductor.test_inductor_matmul, device, tolerance, "mm") == "skipped"
    torch._dynamo.reset()
    inductor.test_inductor_matmul(device, tolerance, "mm")
    torch._dynamo.reset()
    monkeypatch.setitem(inductor.TEMPLATES_ONLY, "max_autotune_gemm_backends", "ATEN")
    with pytest.raises(Declared, match="is right, but Inductor fell back to extern_kernels"):
        inductor.test_inductor_matmul(device, tolerance, "mm")


@on_cpu
@pytest.mark.slow
def test_all_reduce_with_gloo(tmp_path, monkeypatch):
    for name, value in {**BYTECODE, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "PYTHONPATH": tmp_path}.items():
        monkeypatch.setenv(name, str(value or ""))
    assert all_reduce.run_ranks(2, "cpu", None, "gloo", tmp_path) == []

    (tmp_path / "deaf.py").write_text("import torch.distributed\ntorch.distributed.all_reduce = lambda tensor: None")
    (folder := tmp_path / "again").mkdir()
    faults = all_reduce.run_ranks(2, "cpu", "deaf", "gloo", folder)
    assert any("the sum of 3 numbers over 2 ranks is wrong" in fault for fault in faults)
