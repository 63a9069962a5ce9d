"""Whole processes with a host-memory device in them."""

import json
import sys
from pathlib import Path

import pytest
import torch
from compat import builds

pytestmark = [pytest.mark.slow, pytest.mark.skipif(builds.DEVICE != "cpu", reason="started by the CPU's session")]
needs_overrides = pytest.mark.skipif(torch.__version__ < "2.9", reason="nothing is overridden on this torch")
needs_inductor = pytest.mark.skipif(torch.__version__ < "2.9", reason="no template heuristics")

HERE = Path(__file__).parent
FOR_EVERY_DEVICE = ["sample", "multinomial", "log", "attention", "device_tier"]


@pytest.mark.rehearsal
@pytest.mark.parametrize(
    ("device", "marks"),
    [("musa", "not rehearsal"), ("npu", "not rehearsal"), pytest.param("musa", "rehearsal", marks=needs_inductor)],
    ids=["musa", "npu", "musa-inductor"],
)
def test_session(device, marks, tmp_path):
    env = {**builds.stand_in_environment(), "COMPAT_TEST_DEVICE": device, "TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"}
    files = [*(HERE / f"test_{name}.py" for name in FOR_EVERY_DEVICE), HERE / f"on_{device}"]
    options = ["-q", "--maxfail=5", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", f"--confcutdir={HERE}"]
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = 1
    builds.run(sys.executable, "-m", "pytest", *options, "-m", marks, *files, env=env)


TORCHADA = """
import os, torch, torch_musa
library = torch.library.Library("aten", "IMPL")
if os.environ.get("TORCHADA_DISABLE_OP_OVERRIDE_multinomial") != "1":
    seven = lambda weights, *args, **kwargs: weights.long()[:1] * 7
    library.impl("multinomial", seven, "PrivateUse1", allow_override=True)
"""

REPORT = """
import json, host_device, torch
drawn = torch.multinomial(torch.tensor([1.0, 0.0]).to("musa"), 1).item()
owner = "torchada" if drawn == 7 else "vendor" if host_device.vendor_calls["multinomial"] else "kiln"
rows = {row["name"]: f"{row['state']}: {row['reason']}" for row in kiln_compat.status()}
print(json.dumps({"owner": owner, "cuda": torch.cuda.is_available(), **rows}))
"""


@pytest.fixture
def after(tmp_path):
    """Who answers torch.multinomial after some imports, with torch_musa autoloaded as the real one is."""
    metadata = tmp_path / "torch_musa-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: torch_musa\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[torch.backends]\ntorch_musa = torch_musa:_autoload\n")
    (tmp_path / "torchada.py").write_text(TORCHADA)

    def report(imports, **variables):
        env = {**builds.stand_in_environment(), "CUDA_VISIBLE_DEVICES": "", **variables}
        env["PYTHONPATH"] += f":{tmp_path}"
        return json.loads(builds.run(sys.executable, "-c", imports + REPORT, env=env).stdout.splitlines()[-1])

    return report


@pytest.mark.rehearsal
@needs_overrides
@pytest.mark.parametrize(
    "imports", ["kiln_compat, torchada", "kiln_compat, torch_musa, torchada", "torch, kiln_compat, torchada"]
)
def test_we_own_the_slot_in_any_order(after, imports):
    report = after(f"import {imports}")
    assert (report["owner"], report["cuda"]) == ("kiln", False)
    assert all(report[name].startswith("applied") for name in ("multinomial", "log", "musa_kernels"))


@needs_overrides
def test_torchada_keeps_a_slot_that_it_took_first(after):
    report = after("import torchada, kiln_compat")
    assert report["owner"] == "torchada" and report["log"].startswith("applied")
    assert report["multinomial"].startswith("skipped: aten::multinomial is already overridden")


def test_a_release_that_needs_no_overrides_gets_none(after):
    report = after("import kiln_compat, torch", STAND_IN_VERSION="2.11.0.post2+musa5.2.0")
    assert report["owner"] == "vendor"
    assert report["log"] == "skipped: torch_musa 2.11.0.post2+musa5.2.0 has a graph-safe log of its own"


@pytest.mark.rehearsal
@needs_overrides
def test_without_compiled_kernels_multinomial_can_still_be_captured(after, tmp_path):
    capture = "with torch.musa.graph(torch.musa.MUSAGraph()): torch.multinomial(torch.ones(3, device='musa'), 1)"
    report = after(f"import kiln_compat, torch\n{capture}", KILN_OPS_DIR=tmp_path)
    assert report["owner"] == "kiln" and "not checked during graph capture" in report["multinomial"]
    assert report["log"].startswith("skipped: it needs the compiled kernels")


@pytest.mark.skipif(torch.__version__ >= "2.9", reason="`make test-torch` has an older torch")
def test_an_old_torch_is_left_alone(after):
    report = after("import kiln_compat, torch, torch._inductor.choices")
    assert report["owner"] == "vendor" and report["musa_kernels"].startswith("applied")
    assert all(report[name].startswith("skipped: torch 2.") for name in ("multinomial", "log", "inductor_heuristics"))


OUTSIDE_PLUGIN = """
import sys, host_device
host_device.install("acme", sys.modules[__name__])
"""


def test_an_outside_vendors_device_passes_the_device_tier(tmp_path):
    """kiln_compat has never heard of it: ops are made of ATen's, and attention is refused openly."""
    (tmp_path / "torch_acme.py").write_text(OUTSIDE_PLUGIN)
    manifest = {"format": 1, "stack": {}, "selftest": {"device": "acme", "plugin": "torch_acme"}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    env = builds.stand_in_environment()
    env["PYTHONPATH"] += f":{tmp_path}"
    command = [sys.executable, builds.ROOT / "src/kiln_selftest/__main__.py", f"--manifest={tmp_path}/manifest.json"]
    done = builds.run(*command, "--json", "--tier=device", "-k=not sdpa", env=env)
    outcomes = {check["id"]: check["outcome"] for check in json.loads(done.stdout)["checks"]}
    assert {outcomes[f"device.{name}"] for name in ("card", "sample[float32]", "graph-ops[sample]")} == {"passed"}
    assert {outcome for name, outcome in outcomes.items() if "attention" in name} == {"skipped"}
