"""Buffer planning with the real triton-ascend and the real Ascend compiler, and no NPU."""

import sys

import pytest

from kiln_selftest.ascend import plans
from kiln_selftest.canaries import CANARIES
from support import toys
from support.toy_image import run_suite, unpacked

needs_wheels = pytest.mark.skipif(sys.version_info >= (3, 12), reason="triton-ascend 3.2.0 ends at Python 3.11")

KERNELS = """
import torch, triton, triton.language as tl
from kiln_selftest.canaries import attention

@triton.jit
def add(x, y, out, n, bias, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

def tuned(*blocks):
    return triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"])(add)

x = torch.empty(1 << 20, device="meta")
def plan_small(): add[(1,)](x, x, x, len(x), None, BLOCK=1024)
def plan_large(): add[(1,)](x, x, x, len(x), None, 32768)
def plan_one_configuration_fits(): tuned(1024, 32768)[(1,)](x, x, x, len(x), None)
def plan_no_configuration_fits(): tuned(32768, 65536)[(1,)](x, x, x, len(x), None)
def plan_uncapped(): attention.attend((256, 128, 128), "cpu", set_workspace_multibuffer=4)
def plan_capped(): attention.attend((256, 128, 128), "cpu", set_workspace_multibuffer=1)
def plan_invalid(): add[(1,)](x, x, x, len(x), None, BLOCK="many")
def plan_nothing(): pass
"""


def plan(folder, chip, keyword, compiler=("ascendnpu-ir==1.2.0",)):
    files = [toys.write(folder / "k.py", KERNELS), toys.write(folder / "other/k.py", "")]
    selftest = {"triton_backend": "ascend", "chip": {"compile_target": chip}, "kernels": list(map(str, files))}
    wheels = unpacked("triton-ascend==3.2.0", "pybind11", *compiler)
    return run_suite(folder, "triton/test_planning.py", keyword=keyword, selftest=selftest, PYTHONPATH=wheels)


@pytest.fixture(scope="module")
def a2(tmp_path_factory):
    return plan(tmp_path_factory.mktemp("a2"), "Ascend910B1", "not static-range")  # which takes ten seconds


@needs_wheels
@pytest.mark.slow
@pytest.mark.rehearsal
@pytest.mark.parametrize(
    ("entry", "outcome", "text"),
    [
        ("k.py::plan_small", "passed", "BLOCK=1024) on Ascend910B1: fits"),
        ("k.py::plan_large", "failed", "ub overflow: requires 2097152 bits, 1572864 bits available"),
        ("k.py::plan_one_configuration_fits", "passed", "overflow"),
        ("k.py::plan_no_configuration_fits", "failed", "BLOCK=65536"),
        ("k.py::plan_uncapped", "warned", "gave up multi-buffering"),
        ("k.py::plan_capped", "passed", "fits"),
        ("k.py::plan_invalid", "failed", "did not compile"),
        ("k.py::plan_nothing", "failed", "launches no kernel"),
        ("other/k.py", "failed", "plan_*"),
    ],
)
def test_a_users_kernels(a2, entry, outcome, text):
    check = a2[f"host.plan-kernel[{entry}]"]
    assert (check.outcome, text in check.detail) == (outcome, True), check


@needs_wheels
@pytest.mark.slow
@pytest.mark.rehearsal
def test_safe_canaries_fit_and_the_cap_shows(a2):
    assert {a2[f"host.plan[{canary.name}]"].outcome for canary in CANARIES if not canary.workaround} == {"passed"}
    assert "_backward" in a2["host.plan[residual-range]"].detail
    assert a2["host.workspace-cap"].detail.endswith(
        "=4 it fits only after the compiler gave up multi-buffering; with 1 it fits"
    )


@needs_wheels
@pytest.mark.heavy
@pytest.mark.parametrize(("chip", "available"), [("Ascend910_9382", 1572864), ("Ascend950PR_9579", 2031616)])
def test_other_chips_have_their_own_figures(tmp_path, chip, available):
    checks = plan(tmp_path, chip, "plan_large or plan_small")
    assert f"{available} bits available" in checks["host.plan-kernel[k.py::plan_large]"].detail
    assert checks["host.plan-kernel[k.py::plan_small]"].outcome == "passed"


@needs_wheels
@pytest.mark.slow
@pytest.mark.rehearsal
def test_a_missing_compiler_is_a_failure(tmp_path):
    (check,) = plan(tmp_path, "Ascend910B1", "workspace-cap", compiler=()).values()
    assert (check.outcome, "bishengir-compile is not on PATH" in check.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("status", "output", "fit"),
    [
        (0, "", "fits"),  # inside CANN, where hivmc exists
        (1, "Cannot find hivmc\nerror: cc overflow, requires 2097152 bits while 1048576 bits available!", "overflow"),
        (1, "Cannot find hivmc", "error"),
        (1, "Cannot find hivmc-a5 under $PATH", "fits"),
        (-11, "", "error"),
    ],
)
def test_reading_the_compiler(status, output, fit):
    assert plans.read(status, output).fit == fit
