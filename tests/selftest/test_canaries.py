"""Every canary passes under the real interpreters, and fails on a fault planted in its kernel."""

import shutil
import sys

import pytest

from kiln_selftest import payload
from kiln_selftest.canaries import CANARIES
from kiln_selftest.runner import jobs
from support import toys
from support.toy_image import run_suite, unpacked

pytestmark = pytest.mark.slow

needs_ascend_wheel = pytest.mark.skipif(sys.version_info >= (3, 12), reason="triton-ascend 3.2.0 ends at Python 3.11")

# For each round: the canaries that must notice, the file, its text and the replacement, and the complaint.
PLANTED = [
    [
        ("moe-atomic-add", "moe", "tl.load(experts + token), 1)", "tl.load(experts + token), 0)", "not invertible"),
        ("moe-cumsum", "moe", "axis=0) - 1", "axis=0)", "out of range"),
        ("residual-range", "residual", "block in tl.range(0, BLOCKS)", "block in tl.range(0, 32)", "The mix"),
        (
            "residual-static-range",
            "residual",
            "step in tl.static_range(0, BLOCKS)",
            "step in tl.static_range(0, 39)",
            "gradient",
        ),
        ("rope", "rope", "cos.shape[-1], rotary_dim // 2", "cos.shape[-1], cos.shape[-1] // 2", "table 32 wide"),
        ("tvd-integer-constexpr tvd-string-constexpr", "tvd", "gap > 0", "gap >= 0", "tie"),
        ("row-scale-stride", "row_scale", "column * column_stride", "column", "(4, 1)"),
        ("row-scale-modulo", "row_scale", "column % scale_width", "column % LENGTH", "(4, 1)"),
        ("attention-tile attention-wide-tile", "attention", "range(0, length, N)", "range(N, length, N)", "off by"),
        ("tensor-descriptors", "descriptors", "source.load([start, 0])", "source.load([0, 0])", "off by"),
    ],
    [
        (
            "moe-cumsum",
            "moe",
            "tl.load(starts + expert) + rank",
            "tl.load(starts + expert) + rank % 64",
            "not invertible",
        ),
        ("moe-atomic-add", "moe", "tl.store(slots + token, slot)", "tl.store(slots + token, token)", "another expert"),
        ("residual-range", "residual", "step in tl.range(0, BLOCKS)", "step in tl.range(0, 39)", "gradient"),
        (
            "residual-static-range",
            "residual",
            "block in tl.static_range(0, BLOCKS)",
            "block in tl.static_range(0, 32)",
            "The mix",
        ),
        ("rope", "rope", "turns = pair < half", "turns = pair < tl.maximum(half, 16)", "past the prefix"),
        (
            "tvd-integer-constexpr tvd-string-constexpr",
            "tvd",
            "tl.maximum(tl.load(count), 1.0)",
            "tl.load(count)",
            "ignored",
        ),
    ],
]
FRAGILE = {canary.name for canary in CANARIES if canary.workaround}


def interpret(folder, keyword="host.canary", **env):
    settings = {"TRITON_INTERPRET": 1, "LIGER_FUSED_MOE_AUTOTUNE": 0, **env}
    checks = run_suite(
        folder, "triton/test_canaries.py", keyword=keyword, selftest={"triton_backend": "any"}, **settings
    )
    return {check.id.partition("[")[2][:-1]: check for check in checks.values()}


def outcomes(checks):
    return {name: check.outcome for name, check in checks.items()}


def test_all_pass_interpreted(tmp_path):
    assert outcomes(interpret(tmp_path)) == {canary.name: "passed" for canary in CANARIES}


def test_each_canary_has_a_planted_fault():
    assert {name for names, *_ in PLANTED[0] for name in names.split()} == {canary.name for canary in CANARIES}


@pytest.mark.parametrize("faults", PLANTED, ids=["first", "second"])
@pytest.mark.extended
def test_planted_faults_fail_safe_forms_and_warn_of_fragile_ones(tmp_path, monkeypatch, faults):
    package = shutil.copytree(payload.PACKAGE, tmp_path / "kiln_selftest")
    monkeypatch.setattr(payload, "PACKAGE", package)
    monkeypatch.setattr(jobs, "SUITES", package / "suites")
    for _, module, text, replacement, _ in faults:
        path = package / f"canaries/{module}.py"
        assert path.read_text().count(text) == 1, text
        path.write_text(path.read_text().replace(text, replacement))

    checks = interpret(tmp_path)
    for names, *_, complaint in faults:
        for name in names.split():
            assert checks[name].outcome == ("warned" if name in FRAGILE else "failed"), checks[name]
            assert complaint in checks[name].detail
            assert ("Workaround" in checks[name].detail) == (name in FRAGILE)


@pytest.mark.rehearsal
@needs_ascend_wheel
def test_on_triton_ascend_descriptors_import_but_do_not_run(tmp_path):
    found = outcomes(interpret(tmp_path, PYTHONPATH=unpacked("triton-ascend==3.2.0", "pybind11")))
    assert found == {canary.name: "passed" for canary in CANARIES} | {"tensor-descriptors": "warned"}


@pytest.mark.extended
def test_liger_passes_the_same_cases(tmp_path):
    found = outcomes(interpret(tmp_path, "liger", PYTHONPATH=unpacked("liger-kernel==0.8.7")))
    assert found.pop("tvd-compiled") == "skipped"
    assert found == dict.fromkeys(["moe", "residual", "rope", "tvd", "row-scale"], "passed")


def test_on_a_device_every_fragile_form_comes_last_and_waits_to_be_asked_for(tmp_path):
    toys.write(tmp_path / "site/liger_kernel/__init__.py", "")
    options = {"selftest": {"triton_backend": "any"}, "PYTHONPATH": tmp_path / "site"}
    keyword = "tvd-compiled or cumsum or liger[rope] or canary[rope]"
    checks = run_suite(tmp_path, "triton/test_canaries.py", tier="device", keyword=keyword, **options)
    assert [(name, "--fragile" in check.detail) for name, check in checks.items()] == [
        ("device.liger[rope]", False),
        ("device.canary[rope]", False),
        ("device.liger[tvd-compiled]", True),
        ("device.canary[moe-cumsum]", True),
    ]


def test_liger_with_a_wrong_op_a_missing_op_and_no_backend(tmp_path):
    functional = (
        "class NoImplAvailableError(RuntimeError): pass\n"
        "def liger_attn_res(values, query, norm): return values[:32].mean(0) + 0 * query\n"
        "def liger_rope(q, k, cos, sin, rotary_dim): raise NoImplAvailableError('rope needs sm_80')\n"
    )
    toys.write(tmp_path / "site/liger_kernel/__init__.py", "")
    toys.write(tmp_path / "site/liger_kernel/transformers/functional.py", functional)
    checks = interpret(tmp_path, "liger and (residual or rope or tvd])", PYTHONPATH=tmp_path / "site")
    assert outcomes(checks) == {"residual": "failed", "rope": "skipped", "tvd": "skipped"}
    assert "rope needs sm_80" in checks["rope"].detail
