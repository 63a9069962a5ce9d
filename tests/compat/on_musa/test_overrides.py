"""What the shims take, what they leave to the vendor, and when they stay away."""

import math

import host_device
import pytest
import torch
import torch_musa

import kiln_compat
from kiln_compat import _overrides, ops
from kiln_compat._activation import NotApplicable
from kiln_compat._vendors import musa
from kiln_compat._vendors.musa import patches

pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="nothing is overridden on this torch")


@pytest.fixture
def vendor_calls(device):
    host_device.vendor_calls.clear()
    return host_device.vendor_calls


def test_only_uncovered_calls_reach_the_vendor(vendor_calls):
    x = torch.ones(5, device="musa")
    torch.multinomial(x, 1, True), torch.multinomial(x, 3), x.log(), x.clone().log_(), torch.log(x, out=x.clone())
    assert not vendor_calls
    torch.multinomial(x, 3, True), x.double().log(), x.double().log_(), torch.log(x, out=x.double())
    assert vendor_calls == {"multinomial": 1, "log": 3}


def test_the_vendors_kernel_is_what_cannot_be_captured(device, no_sync, monkeypatch):
    weights = torch.ones(5, device=device)
    line = _overrides._slots["multinomial", "PrivateUse1"]
    shim = line.pop()
    try:
        with no_sync(), pytest.raises(RuntimeError, match="host sync"):
            torch.multinomial(weights, 1)
    finally:
        line.append(shim)


def test_the_patch_changes_what_a_seed_draws_for_one_sample(device):
    def seeded(draw):
        torch.manual_seed(0)
        return draw(torch.ones(9, 99, device=device), 1).tolist()

    ours, line = seeded(torch.multinomial), _overrides._slots["multinomial", "PrivateUse1"]
    shim = line.pop()
    try:
        assert seeded(ops.multinomial) == ours != seeded(torch.multinomial)
    finally:
        line.append(shim)


def test_bad_weights_are_raised_at_the_next_sync(device, no_sync, capfd):
    weights = torch.tensor([math.nan, 1.0]).to(device)
    with no_sync():
        indices = torch.multinomial(weights, 1)
    with pytest.raises(RuntimeError, match="trapped"):
        indices.cpu()
    assert "probability tensor contains either `inf`, `nan`" in capfd.readouterr().out


@pytest.mark.parametrize("make", [lambda: torch.empty(0), lambda: torch.zeros(3, 2).T], ids=["empty", "transposed"])
def test_log_out(device, make):
    x, out = torch.arange(1, 7).view(2, 3), make().to(device)
    assert torch.log(x.to(device), out=out) is out
    torch.testing.assert_close(out.cpu(), x.log())


def test_an_out_of_the_wrong_dtype_is_the_vendors_error(device):
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.multinomial(torch.ones(3, device=device), 1, out=torch.empty(1, device=device))


def test_kernels_run_on_the_current_stream(device):
    x, offsets = torch.ones(2, 1, 8, dtype=torch.half, device=device), torch.tensor([0, 2]).int().to(device)
    for launch in (
        lambda: ops.sample(x),
        lambda: ops.log(x),
        lambda: ops.multinomial(x[0], 1),
        lambda: kiln_compat.flash_attn_varlen_func(x, x, x, offsets, offsets, 2, 2),
    ):
        with torch.musa.stream(stream := torch.musa.Stream()):
            launch()
        assert host_device.stream_of_last_launch() == stream.id


def test_causal_attention_with_equal_totals_but_unequal_sequences(device, complaint):
    x = torch.ones(4, 1, 8, dtype=torch.half, device=device)
    offsets = [torch.tensor([0, middle, 4]).int().to(device) for middle in (1, 2)]
    assert "equal query and key lengths" in complaint("flash_attn_varlen_func", x, x, x, *offsets, 3, 3, causal=True)


def test_fast_multinomial_shares_our_slot(device, vendor_calls):
    def seeded(draw, *args):
        torch.manual_seed(0)
        return draw(torch.arange(99.0).expand(9, -1).to(device), *args).flatten().tolist()

    before = seeded(torch.multinomial, 2)
    _overrides.route_multinomial_through_sample(musa.DEVICE)
    try:
        assert seeded(torch.multinomial, 1) == seeded(ops.sample) != seeded(ops.multinomial, 1)
        assert seeded(torch.multinomial, 2) == before and not vendor_calls
        assert torch._C._dispatch_dump("aten::multinomial").count("_overrides.py") == 1
    finally:
        for operator in ("multinomial", "multinomial.out"):
            del _overrides._slots[operator, "PrivateUse1"][0]


def test_a_shim_with_another_signature_is_not_applied_nor_its_siblings(device):
    shims = {"exp": lambda self: self, "exp.out": lambda self, base, *, out: out}
    with pytest.raises(NotApplicable, match=r"aten::exp.out is \(self, out\).*written for \(self, base, out\)"):
        _overrides._claim(musa.DEVICE, shims)
    assert torch.zeros(1, device=device).exp().item() == 1


@pytest.mark.parametrize(
    ("version", "refusal"),
    [
        ("2.9.1.post1+musa5.2.0", None),
        ("2.11.0+8b583b3", None),
        ("2.11.0.post10", "of its own"),
        ("2.13.0", "of its own"),
        ("unknown", "cannot be read"),
    ],
)
def test_releases(monkeypatch, version, refusal):
    monkeypatch.setattr(torch_musa, "__version__", version)
    monkeypatch.setattr(_overrides, "override_log", lambda vendor: "applied")
    if refusal:
        with pytest.raises(NotApplicable, match=refusal):
            patches.override_log(musa.DEVICE)
        monkeypatch.setattr(patches, "is_forced", lambda name: name == "log")
    assert patches.override_log(musa.DEVICE) == "applied"


def test_other_devices_are_untouched():
    assert {key for _, key in _overrides._slots} == {"PrivateUse1"}
