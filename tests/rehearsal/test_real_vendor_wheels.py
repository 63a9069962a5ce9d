"""What the shipped stacks say of the vendors' wheels, held against those wheels. No card is involved.

The public index has no CPU build of the pinned torch for x86-64, so that comes from conda-forge.
"""

import json
import os
import platform
import subprocess
import zipfile
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from packaging.version import Version

from kiln.site import tools
from kiln.site.config import Site
from kiln.stack import vendor
from kiln.stack.load import load
from rehearsal import parts
from support.runner import CACHE, CHECKOUT

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(platform.machine() != "x86_64", reason="these wheels are x86-64's")]

ASCEND = vendor.load("ascend")
VARIANTS = [
    stack
    for name in ASCEND.stacks()
    for chip in load(f"ascend/{name}", chip="a2").hardware.chips
    if "torch-npu" in (stack := load(f"ascend/{name}", chip=chip)).dependencies.pins
]
_CANN = ("hccl", "opapi", "acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "fmk_parser", "ascend_protobuf")


def unpacked(requirement):
    def unpack(folder):
        with zipfile.ZipFile(parts.public_wheel(requirement)) as wheel:
            wheel.extractall(folder)

    return parts.cached(f"{requirement}-unpacked", unpack)


def cpu_torch(release):
    """Its prefix. The Python is 3.11, the last for which a triton-ascend is public."""
    specs = ("python=3.11", f"pytorch {release}.* cpu_generic*", "pyyaml", "pybind11", "pandas", "decorator", "psutil")
    with mock.patch.dict(os.environ, KILN_HOME=str(CACHE / "helpers")), mock.patch.dict(tools.PACKAGES, torch=specs):
        return tools.private_prefix("torch", Site())


@cache
def ask(torch_npu, *question, triton=True, **env):
    version, plugin = Version(torch_npu), unpacked(f"torch-npu=={torch_npu}")
    prefix = cpu_torch(f"{version.major}.{version.minor}")

    def make_cann(folder):
        core = [*prefix.glob("lib/python3.11/site-packages/torch/lib/*.so")]
        parts.library(folder / "libascendcl.so", parts.failing_functions([*plugin.rglob("*.so")], core))
        for name in _CANN:
            parts.library(folder / f"lib{name}.so")

    sites = [plugin, CHECKOUT / "src", *[unpacked("triton-ascend==3.2.0")] * triton]
    variables = {
        "PATH": os.environ["PATH"],
        "CONDA_PREFIX": str(prefix),
        "PYTHONPATH": os.pathsep.join(map(str, sites)),
        "LD_LIBRARY_PATH": str(parts.cached(f"cann-for-{torch_npu}", make_cann)),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
    }
    command = [prefix / "bin/python", Path(__file__).with_name("real_torch_npu.py"), *question]
    done = subprocess.run(command, env=variables | env, cwd=CACHE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def name_of(stack):
    return f"{stack.identity.name}-{stack.chip}"


@pytest.mark.parametrize("stack", [each for each in VARIANTS if "triton-ascend" in each.dependencies.pins], ids=name_of)
def test_a_stack_expects_the_matmuls_for_which_its_torch_npu_has_templates(stack):
    expected = [name for name, wanted in stack.checks.selftest.capabilities.items() if wanted and "inductor" in name]
    real = ask(stack.dependencies.pins["torch-npu"], "matmuls_with_templates", stack.chip_facts["compile_target"])
    assert expected == [f"device.inductor-matmul[{name}]" for name in real]


@pytest.mark.parametrize(
    "version", sorted({each.dependencies.pins["torch-npu"] for each in VARIANTS if each.chip == "310p"})
)
def test_torch_compile_works_on_the_cpu_of_an_image_with_no_triton(version):
    assert ask(version, "compiled_on_the_cpu", triton=False) == [3, 3]


def test_which_it_does_not_without_the_patch():
    assert "No module named 'triton'" in ask("2.10.0.post4", "compiled_on_the_cpu", triton=False, KILN_COMPAT="off")


@pytest.mark.parametrize("stack", [each for each in VARIANTS if not each.base.adopt and each.chip == "a2"], ids=name_of)
def test_setuptools_is_held_back_where_torchair_imports_pkg_resources(stack):
    source = unpacked(f"torch-npu=={stack.dependencies.pins['torch-npu']}") / "torch_npu/dynamo/torchair/__init__.py"
    assert ("import pkg_resources" in source.read_text()) == ("setuptools<81" in stack.undeclared)


def test_the_public_vllm_ascend_bears_the_mark_of_the_a2():
    mark = ASCEND.chip_marks["vllm-ascend"]
    with zipfile.ZipFile(parts.public_wheel("vllm-ascend==0.23.0", python="3.12")) as wheel:
        assert [chip for chip, word in mark.chips.items() if word in wheel.read(mark.file).decode()] == ["a2"]
