"""What a card may lack, and what it may never do. The real checks run on the CPU, under a plugin with bad habits."""

from dataclasses import replace

import pytest

from kiln.host.fit import Needs
from kiln.selftest import manifests
from kiln.stack.load import load
from kiln_selftest import output
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check, Report
from kiln_selftest.runner import capabilities
from support import toys
from support.toy_image import run_suite

PLUGIN = """
import os, torch
DECLINED = RuntimeError("[ERROR] ERR01007 OPS feature not supported")

def refuse(error):
    def operator(*arguments, **options):
        raise error
    return operator

def sdpa(q, k, v, *more, sound=torch.nn.functional.scaled_dot_product_attention, **masking):
    if more:  # kiln_compat's call
        return sound(q, k, v, *more, **masking)
    raise DECLINED

def softmax(x, dim, sound=torch.Tensor.softmax):
    return sound(x, dim) * (2 if x.dtype == torch.bfloat16 else 1)

def matmul(left, right, sound=torch.Tensor.__matmul__):
    if left.dtype == torch.float64:
        return sound(left, right)
    raise DECLINED

def log(x):
    torch.ones = refuse(RuntimeError("the stream is in an error state"))
    raise RuntimeError("call aclnnLog failed")

torch.nn.functional.scaled_dot_product_attention, torch.log = sdpa, log
torch.Tensor.softmax, torch.Tensor.__matmul__ = softmax, matmul
import kiln_compat.ops
kiln_compat.ops.sample = refuse(RuntimeError("MUSA error: an illegal memory access was encountered"))
"""


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capabilities")
    toys.write(folder / "site/torch_habits.py", PLUGIN)
    declared = {"device.sdpa[600]": True, "device.softmax": False, "device.matmul": False}
    selftest = {"plugin": "torch_habits", "capabilities": declared}
    wanted = "sdpa or device.matmul or softmax or device.sample[bf or device.log[bf or [unequal]"
    had = "device.sdpa[2100] device.matmul[bfloat16]"
    options = {"PYTHONPATH": folder / "site", "KILN_SELFTEST_HAD": had}
    return run_suite(folder, "device", tier="device", keyword=wanted, selftest=selftest, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "outcome", "capability", "text"),
    [
        ("sdpa[530x2100]", "skipped", "missing", "ERR01007"),
        ("sdpa[600]", "failed", "missing", "the stack expects this capability"),
        ("sdpa[2100]", "failed", "missing", '"device.sdpa[2100]" = false'),
        ("matmul[bfloat16]", "skipped", "accepted", "ERR01007"),
        ("matmul[float16]", "failed", "", "ERR01007"),  # no card may lack this
        ("softmax[bfloat16]", "failed", "", "softmax"),  # wrong numbers
        ("sample[bfloat16]", "failed", "", "illegal memory access"),
        ("log[bfloat16]", "failed", "", "aclnnLog"),  # the card is dead afterwards
        ("varlen-attention[unequal]", "passed", "present", "error"),
    ],
)
def test_only_a_clean_refusal_is_a_missing_capability(checks, name, outcome, capability, text):
    check = checks[f"device.{name}"]
    assert (check.outcome, check.capability, text in check.detail) == (outcome, capability, True), check


@pytest.mark.slow
def test_every_capability_is_a_check(tmp_path):
    listed = run_suite(tmp_path, "device", tier="device", absent="only listed")
    assert set(listed) > capabilities.IDS


def fails_without(stack, chip):
    selftest = load(stack, chip=chip).checks.selftest
    manifest = Manifest(plugin=selftest.plugin, capabilities=selftest.capabilities)
    lacking = (Check(name, "skipped", capability="missing") for name in capabilities.IDS)
    return {check.id for check in lacking if capabilities.judge(check, manifest).outcome == "failed"}


def test_what_the_shipped_stacks_expect():
    assert fails_without("cuda", "sm90") == fails_without("cuda/vllm", "sm80") == capabilities.IDS
    assert all("attention" in name for name in capabilities.IDS - fails_without("cuda", "sm75"))
    assert fails_without("ascend/torch2.10-post4", "310p") == fails_without("ascend/vllm", "310p") == set()
    unknown = {"device.varlen-attention[empty-sequences]", "device.graph-attention", "device.large-tensors"}
    assert not unknown & fails_without("musa", "s5000")
    assert {"device.graph-multinomial", "device.inductor-matmul[mm]"} < fails_without("musa", "s5000")


def test_a_foreign_image_is_not_held_to_our_default_stack():
    declared = manifests.of_foreign(Needs("ascend", platform="linux/amd64"), None)["selftest"]["capabilities"]
    assert declared == {"device.graph-attention": False}


def test_the_report_lists_them():
    missing = Check("device.sdpa[600]", "skipped", capability="missing")
    others = [replace(missing, id="a", capability="accepted"), Check("b", "passed", capability="present")]
    report = Report("verified", [missing, *others], {}, 1)
    assert report.to_json()["capabilities"] == {"present": ["b"], "missing": [missing.id, "a"], "accepted": ["a"]}
    assert "Missing capabilities:\n    device.sdpa[600]\n    a\n" in output.summary(report)
