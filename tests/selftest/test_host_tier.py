"""The checks that need a real torch, each shown to fail. The builder's tests see them all pass in an image."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from compat import builds

from support import toys
from support.runner import CHECKOUT
from support.toy_image import run_suite

pytestmark = pytest.mark.slow

SLIGHTLY_WRONG = """
import torch
F = torch.nn.functional
attend, softmax, matmul, multinomial = F.scaled_dot_product_attention, torch.softmax, torch.matmul, torch.multinomial
F.scaled_dot_product_attention = lambda q, k, v, is_causal: attend(q, k, v)
torch.Tensor.softmax = lambda x, dim: x.exp() / x.exp().sum(dim, keepdim=True)
torch.Tensor.__matmul__ = lambda a, b: matmul(a[:, :128], b[:128])
torch.multinomial = lambda p, n, generator: multinomial(p**0.9, n, generator=generator)
"""


def outcomes(checks):
    return {check.outcome for check in checks.values()}


def test_numerics(tmp_path):
    sound = run_suite(tmp_path, "host/test_numerics.py", keyword="not device")
    assert (len(sound), outcomes(sound)) == (10, {"passed"})

    toys.write(tmp_path / "site/sitecustomize.py", SLIGHTLY_WRONG)
    wrong = run_suite(tmp_path, "host/test_numerics.py", keyword="not device", PYTHONPATH=tmp_path / "site")
    assert (len(wrong), outcomes(wrong)) == (10, {"failed"})
    assert "off by" in wrong["host.matmul[float32]"].detail
    assert "chi-square" in wrong["host.sampling"].detail


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a torch without CUDA")
def test_a_cpu_torch_in_a_cuda_stack(tmp_path):
    checks = run_suite(tmp_path, "host/test_numerics.py", keyword="device", selftest={"device": "cuda"})
    assert "built without cuda" in checks["host.device-support"].detail


def test_a_patch_that_fails_on_a_later_import(tmp_path):
    """Nothing has imported Triton when the check begins."""
    toys.write(tmp_path / "site/triton/__init__.py", "from triton import backends")
    toys.write(tmp_path / "site/triton/backends.py", "backends = {'ascend': 'not what the patch expects'}")
    path = f"{tmp_path}/site:{CHECKOUT}/src"
    (check,) = run_suite(tmp_path, "host/test_compat.py", keyword="host.compat", PYTHONPATH=path).values()
    assert (check.outcome, check.detail.split(":")[0]) == ("failed", "workspace_multibuffer")


def test_compile_must_really_compile(tmp_path):
    checks = run_suite(tmp_path, "host/test_inductor.py", TORCHDYNAMO_DISABLE=1)
    assert outcomes(checks) == {"failed"}
    assert "generated no kernel" in checks["host.decode"].detail


@pytest.mark.heavy
def test_a_warm_cache_does_not_hide_a_broken_compiler(tmp_path, monkeypatch):
    refuses_kernels = 'case "$*" in *main.cpp*) [ -e "$0.broken" ] && exit 1;; esac; exec g++ "$@"'
    compiler = toys.write(tmp_path / "g++", f"#!/bin/sh\n{refuses_kernels}\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "warm"))
    same_work = (
        "from kiln_selftest.manifest import Manifest; from kiln_selftest.suites.host.test_inductor import *;"
        "test_compile(Manifest())"
    )
    subprocess.run([sys.executable, "-c", same_work], check=True)
    assert run_suite(tmp_path, "host/test_inductor.py", keyword="compile")["host.compile"].outcome == "passed"

    (tmp_path / "g++.broken").touch()
    subprocess.run([sys.executable, "-c", same_work], check=True)  # the cache does hide it
    assert run_suite(tmp_path, "host/test_inductor.py", keyword="compile")["host.compile"].outcome == "failed"


@pytest.mark.extended
def test_a_library_that_loads_but_registers_under_the_wrong_key(tmp_path):
    """Dispatch keys are renumbered between releases, so this is what a library for another torch does."""
    ops = shutil.copytree(builds.ops(), tmp_path / "ops")
    toys.write(ops / "build.json", json.dumps(json.loads((ops / "build.json").read_text()) | {"gpu": None}))
    sound = run_suite(tmp_path, "host/test_compat.py", keyword="not heuristics", KILN_OPS_DIR=ops)
    assert outcomes(sound) == {"passed"}, sound

    source = """#include <torch/library.h>
    TORCH_LIBRARY_IMPL(kiln, MAIA, library) { library.impl("sample", torch::CppFunction::makeFallthrough()); }"""
    builds.compile_against_torch(toys.write(tmp_path / "wrong.cpp", source), ops / "libkiln_cpu.so")
    wrong = run_suite(tmp_path, "host/test_compat.py", keyword="dispatch or host.compat", KILN_OPS_DIR=ops)
    assert outcomes(wrong) == {"failed"}
    assert "kiln::sample has no CPU kernel; it has MAIA" in wrong["host.ops-dispatch"].detail
