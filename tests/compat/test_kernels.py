"""Building the op libraries, and refusing those that would not work."""

import json
import shutil
import sys

import pytest
import torch
from compat import builds

from kiln_compat._activation import NotApplicable
from kiln_compat._ops import kernels
from kiln_compat._vendors import ascend, cpu, cuda


@pytest.fixture
def folder(ops_folder, tmp_path, monkeypatch):
    shutil.copy(ops_folder / "build.json", tmp_path)
    monkeypatch.setenv("KILN_OPS_DIR", str(tmp_path))
    return tmp_path


def edit_record(folder, **changes):
    record = json.loads((folder / "build.json").read_text())
    (folder / "build.json").write_text(json.dumps({**record, **changes}))


def test_a_library_for_another_torch_is_not_loaded(folder):
    edit_record(folder, torch="2.1.0")
    with pytest.raises(RuntimeError, match=r"built for torch 2\.1\.0"):
        kernels.load(cpu.DEVICE)


def test_a_record_in_a_later_format(folder):
    edit_record(folder, format=2)
    with pytest.raises(RuntimeError, match="format 2"):
        kernels.load(cpu.DEVICE)


def test_a_library_that_registers_under_another_key(folder, ops_folder, device, monkeypatch):
    """A real library whose key is not the one wanted, which is what renumbered keys come to."""
    (folder / "libkiln_cpu.so").symlink_to(ops_folder / "libkiln_cpu.so")
    assert kernels.load(cpu.DEVICE).startswith("compiled: sample")
    monkeypatch.setattr(cpu.DEVICE, "dispatch_key", "XPU")
    with pytest.raises(RuntimeError, match="registered no XPU kernel"):
        kernels.load(cpu.DEVICE)


def test_status_says_where_the_vendors_operators_are_used(folder):
    for gpu, reason in [(None, "no kernels were built"), ({"kind": "cuda", "built": False}, "did not compile")]:
        edit_record(folder, gpu=gpu)
        with pytest.raises(NotApplicable, match=f"{reason}.*vendor's own ATen operators"):
            kernels.load(cuda.DEVICE)
    with pytest.raises(NotApplicable, match="no compiled kernels for npu"):
        kernels.load(ascend.DEVICE)
    (folder / "build.json").unlink()
    with pytest.raises(NotApplicable, match="holds no compiled kernels"):
        kernels.load(cpu.DEVICE)


@pytest.mark.slow
def test_a_failed_gpu_build_is_fatal_unless_optional(tmp_path):
    sources = shutil.copytree(builds.ROOT / "ops", tmp_path / "ops")
    for bindings in sources.glob("*/bindings.cpp"):
        bindings.write_text("")  # torch's headers are most of a build's time
    for flags, status in [([], 1), (["--optional"], 0)]:
        out = tmp_path / f"out{status}"
        done = builds.build_ops(
            out, "--gpu", "musa", "--arch", "mp_99", *flags, check=False, script=sources / "build.py"
        )
        gpu = json.loads((out / "build.json").read_text())["gpu"]
        assert (done.returncode, gpu["built"]) == (status, False)
        assert "invalid choice: 'mp_99'" in gpu["output"] and gpu["output"] in done.stderr
        assert [library.name for library in out.glob("*.so")] == ["libkiln_cpu.so"]


@pytest.mark.heavy
def test_the_build_is_repeatable(ops_folder, tmp_path):
    builds.build_ops(tmp_path)
    assert (tmp_path / "libkiln_cpu.so").read_bytes() == (ops_folder / "libkiln_cpu.so").read_bytes()


def test_fast_multinomial_on_the_cpu(ops_folder):
    program = """
import kiln_compat, torch
from kiln_compat import ops

def seeded(draw, *args):
    torch.manual_seed(0)
    return draw(weights, *args).flatten().tolist()

weights = torch.arange(500.0).expand(9, -1)
routed = seeded(torch.multinomial, 1) == seeded(ops.sample)
graphs = []
explicit = lambda weights: torch.multinomial(weights, 1, generator=torch.default_generator)
routed &= seeded(torch.compile(explicit, backend=lambda graph, _: graphs.append(graph) or graph)) == seeded(ops.sample)
assert not any("kiln" in graph.code for graph in graphs), "Dynamo traced into the shim"
print(routed, seeded(ops.multinomial, 1), seeded(torch.multinomial, 2), sep=";")
"""
    env = {**builds.BYTECODE, "KILN_OPS_DIR": ops_folder, "KILN_COMPAT": "+fast_multinomial"}
    done = builds.run(sys.executable, "-c", program, env=env)
    stock = [
        str(torch.multinomial(torch.arange(500.0).expand(9, -1), n, generator=torch.manual_seed(0)).flatten().tolist())
        for n in (1, 2)
    ]
    assert done.stdout.strip().split(";") == [str(torch.__version__ >= "2.9"), *stock]
    assert "kiln_compat" not in done.stderr and "Overriding" not in done.stderr
