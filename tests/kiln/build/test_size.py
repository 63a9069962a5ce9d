"""Smaller images: `leave_out`, `strip`, `compiler = false` and `kiln size`."""

import ctypes
import runpy
import subprocess

import pytest

from kiln.util import resources
from support import toys
from support.fixtures.toy_stack import write_stack

pytestmark = pytest.mark.xdist_group("size")

STACK = """
wheels = ["dist"]
requirements = ["outer"]
projects = ["native"]
leave_out = ["inner/data/*", "!inner/data/kept"]
image.compiler = false
"""
SETUP = 'from setuptools import *\nsetup(name="native", version="1", ext_modules=[Extension("native", ["native.c"])])'
MODULE = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""


@pytest.fixture(scope="module")
def built(lab, toy_parent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("size")
    toys.wheel(folder / "dist", "outer", "1", requires=["inner"])
    files = {"inner/__init__.py": "", "inner/data/kept": "x" * 5_000_000, "inner/data/deep/gone": "x"}
    toys.wheel(folder / "dist", "inner", "1", files)
    stack = write_stack(folder, toy_parent, STACK, {"native/setup.py": SETUP, "native/native.c": MODULE})
    return lab.json("build", stack).ok().json


@pytest.mark.extended
def test_a_project_compiles_for_an_image_that_has_no_compiler(lab, built):
    script = """python -c 'import native' && ! command -v g++ && ! test -e /usr/include/stdio.h &&
        ls /opt/kiln/venv/lib/*/*/inner/data"""
    assert lab("run", built["image"], "--", "sh", "-c", script).ok().stdout == "kept\n"
    checks = {check["id"]: check for check in built["report"]["checks"]}
    assert (built["verdict"], checks["image.records"]["outcome"]) == ("verified", "passed")
    assert "image.compiler = false" in checks["image.toolchain"]["detail"]


@pytest.mark.extended
def test_size_says_what_required_each_part(lab, built):
    answer = lab.json("size", built["tags"][0]).ok().json
    parts = {(part["kind"], part["name"]): part for part in answer["parts"]}
    assert parts["package", "inner"]["required_by"] == ["the stack", "outer"]
    assert 5_000_000 < parts["package", "inner"]["bytes"] < 5_010_000
    assert parts["deb", "python3.11"]["required_by"] == ["the stack", "python3"]
    assert parts["deb", "dpkg"]["required_by"] == ["the base"]
    assert answer["bytes"] == built["bytes"] > parts["package", "inner"]["bytes"]


def test_a_stripped_library_loads_and_links_and_any_other_layout_is_left_alone(tmp_path):
    strip = runpy.run_path(resources.SCRIPTS / "symbols.py")["strip"]
    source = toys.write(tmp_path / "a.c", "static int hidden(void) { return 7; } int shown(void) { return hidden(); }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library := tmp_path / "liba.so"], check=True)
    longer = toys.write(tmp_path / "longer.so", library.read_bytes() + b"more")
    assert b"hidden" in library.read_bytes() and strip(library) and b"hidden" not in library.read_bytes()
    assert ctypes.CDLL(library).shown() == 7
    caller = toys.write(tmp_path / "b.c", "int shown(void); int main(void) { return shown(); }")
    subprocess.run(["cc", caller, library, "-o", tmp_path / "b"], check=True)
    assert subprocess.run([tmp_path / "b"]).returncode == 7
    assert not any(map(strip, (library, longer, source)))


@pytest.mark.heavy
def test_torch_compile_names_the_key(lab, tmp_path):
    built = lab.json("build", toys.write(tmp_path / "slim.toml", 'extends = "cpu"\nimage.compiler = false')).ok().json
    run = lab("run", built["image"], "--", "python", "-c", "import torch; torch.compile(torch.sin)(torch.ones(9))")
    assert built["verdict"] == "verified" and run.status == 1 and "image.compiler=false" in run.stderr


@pytest.mark.parametrize("parent", ["musa", "ascend", "cuda/vllm", "cpu/vllm"])
def test_a_stack_that_compiles_as_it_runs_keeps_its_compiler(kiln, tmp_path, parent):
    stack = toys.write(tmp_path / "mine.toml", f'extends = "{parent}"\nimage.compiler = false')
    assert kiln.json("check", stack).rules == ["stack.compiler"]
