"""Images with sources, patches and a Python of their own, on toy torch."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from kiln.formats import lockfile
from support import sources, toys
from support.index import Index
from support.sources import Repository

pytestmark = pytest.mark.engine

EXTENSION = {
    "setup.py": """
import os
from setuptools import Extension, setup
macros = [("ANSWER", os.environ["ANSWER"])]
setup(name="fast", version="1.0", ext_modules=[Extension("fast", ["fast.c"], define_macros=macros)])
""",
    "PKG-INFO": "Metadata-Version: 2.2\nName: fast\nVersion: 1.0\n",
    "fast.c": """#include <Python.h>
#include "third_party/offset.h"
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddIntConstant(made, "answer", ANSWER + OFFSET);
#ifdef CONFIGURED
    PyModule_AddIntConstant(made, "on", 1);
#endif
    return made;
}
""",
}
# Only the image can say what it requires.
ON_TORCH = {
    "setup.py": """
import torch.version
from setuptools import setup
open("kernels.py", "w").write(f"built_on = {torch.version.__version__!r}\\nspeed = 1\\n")
setup(name="kernels", version="2.0", py_modules=["kernels"], install_requires=["six==1.16.0"])
"""
}


@pytest.fixture
def host(tmp_path):
    with Index(tmp_path / "host") as index:
        yield index


def diff(path, old, new, line=1):
    return f"--- a/{path}\n+++ b/{path}\n@@ -{line} +{line} @@\n-{old}\n+{new}\n"


def python(lab, image, code):
    return lab("run", image, "--", "python3", "-c", code).ok().stdout.strip()


@pytest.mark.extended
def test_sources_are_built_once_on_the_images_torch_and_leave_only_their_wheels(lab, toy_stack, host, tmp_path):
    headers, kernels = Repository(tmp_path / "headers"), Repository(tmp_path / "kernels")
    headers.commit({"offset.h": "#define OFFSET 1\n"})
    kernels.commit(ON_TORCH | {"new": str(tmp_path)}, tag="v2.0")  # no earlier run has built it
    sdist = sources.sdist(host.folder, "fast", files=EXTENSION)
    settings = "-C --build-option=build_ext -C --build-option=--define=CONFIGURED"
    text = f"""
requirements = ["fast @ http://{host.address}/{sdist.name} {settings}", "kernels @ {kernels.url}@v2.0"]
build.fast = {{ env.ANSWER = "41", inputs.third_party = "{headers.url}" }}
"""
    first = lab.json("build", stack := toy_stack(text)).ok()
    code = "import fast, kernels, six, shutil; print(fast.answer * fast.on, kernels.built_on, shutil.which('cmake'))"
    assert python(lab, first.json["image"], code) == "42 2.13.0+cpu None"
    assert python(lab, first.json["image"], "import glob; print(glob.glob('/tmp/*') + glob.glob('/built'))") == "[]"
    assert first.stderr.count("build kernels from source: done") == 1

    patches = {"speed.patch": diff("kernels.py", "speed = 1", "speed = 2", 2)}
    second = lab.json("build", toy_stack(f'{text}patches.kernels = ["speed.patch"]', patches, stack.stem)).ok()
    assert "from source" not in second.stderr
    assert python(lab, second.json["image"], "import kernels; print(kernels.speed)") == "2"
    changes = json.dumps(lab.json("diff", first.json["image"], second.json["image"]).json)
    assert "kernels speed.patch" in changes


@pytest.mark.extended
def test_a_release_that_has_only_a_failing_source_is_told_to_give_way(lab, toy_stack, host, tmp_path):
    sources.sdist(host.folder, "fast", files=EXTENSION)
    site = toys.write(tmp_path / "site.toml", f'indexes.ours = "{host.url}"')
    stack = toy_stack('requirement_files = ["r.txt"]', {"r.txt": f"--extra-index-url {host.url}\nfast==1.0"})
    run = lab.using(KILN_CONFIG=site).json("build", stack)
    assert run.rules == ["source.build"] and 'add "fast!=1.0" to `overrides`' in run.stderr


@pytest.mark.extended
def test_a_patch_to_c_is_compiled_and_a_failing_build_names_the_package_and_leaves_the_lock(lab, toy_stack, host):
    sdist = sources.sdist(host.folder, "fast", files=EXTENSION)
    text = f'requirements = ["fast @ http://{host.address}/{sdist.name}"]\nbuild.fast.env.ANSWER = "41"\n'
    lab("lock", stack := toy_stack(text)).ok()
    before = stack.with_suffix(".lock").read_text()
    run = lab.json("build", stack)
    assert (run.status, run.rules, run.json["tags"]) == (1, ["source.build"], [])
    assert "third_party/offset.h: No such file" in run.stderr and "`overrides`" not in run.stderr
    assert stack.with_suffix(".lock").read_text() == before

    patch = {"a.patch": diff("fast.c", '#include "third_party/offset.h"', "#define OFFSET 2", 2)}
    built = lab.json("build", toy_stack(f'{text}patches.fast = ["a.patch"]', patch)).ok().json
    assert python(lab, built["image"], "import fast; print(fast.answer)") == "43"


RECORD_IS_TRUE = """
import base64, hashlib, importlib.metadata, six
for file in importlib.metadata.files("six"):
    digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_binary()).digest()).rstrip(b"=").decode()
    assert not file.hash or file.hash.value == digest, file
print(six.__author__)
"""


@pytest.mark.extended
def test_a_patch_to_a_real_wheel_keeps_its_records_true_and_a_stale_one_names_its_hunk(lab, toy_stack):
    text = 'requirements = ["six==1.16.0"]\npatches.six = ["a.patch"]'
    version = '__version__ = "1.16.0"'
    patch = diff("six.py", version, f"{version}\n+__author__ = 'patched'", 30).replace("+30 @@", "+30,2 @@")
    built = lab.json("build", toy_stack(text, {"a.patch": patch.replace("\n", "\r\n")})).ok().json
    assert python(lab, built["image"], RECORD_IS_TRUE) == "patched"

    run = lab.json("build", toy_stack(text, {"a.patch": patch.replace("1.16.0", "1.15.0")}))
    assert (run.status, run.rules) == (1, ["patch.failed"])
    assert "a.patch: hunk 1 (@@ -30,1 +30,2 @@) of six.py does not apply" in run.stderr


@pytest.mark.slow
@pytest.mark.extended
def test_a_package_of_an_adopted_base_is_patched(lab, toy_stack):
    text = 'requirements = ["six==1.16.0"]\n'
    base = lab.json("build", toy_stack(text)).ok().json["tags"][0]
    patch = {"a.patch": diff("six.py", '__version__ = "1.16.0"', "__author__ = 'patched'", 30)}
    stack = toy_stack(f'{text}base = "{base}"\nadopt = true\npatches.six = ["a.patch"]', patch)
    built = lab.json("build", stack).ok().json
    assert "six" not in {each.name for each in lockfile.read(stack.with_suffix(".lock")).targets[0].packages}
    assert python(lab, built["image"], RECORD_IS_TRUE) == "patched"


@pytest.mark.slow
@pytest.mark.extended
def test_another_python_runs_on_the_systems_cxx_library(lab, toy_stack):
    built = lab.json("build", toy_stack('python = "3.12"')).ok().json
    code = """
import ctypes, sqlite3, ssl, sys
ctypes.CDLL("libstdc++.so.6")
print(*sys.version_info[:2], {line.split()[-1][:9] for line in open("/proc/self/maps") if "libstdc++" in line})
"""
    assert python(lab, built["image"], code) == "3 12 {'/usr/lib/'}"


OP = {
    "setup.py": """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(name="twice", version="1.0", ext_modules=[CppExtension("twice", ["twice.cpp"])],
      cmdclass={"build_ext": BuildExtension})
""",
    "twice.cpp": """#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(twice, library) { library.def("of", [](const at::Tensor& x) { return x.mul(2); }); }
""",
}
TEST_OF_ALL = """
import importlib.util, crcmod._crcfunext, six, torch

def test_all():
    torch.ops.load_library(importlib.util.find_spec("twice").origin)
    assert torch.ops.twice.of(torch.ones(1)).item() == 2
    assert (six.__version__, torch.__version__, torch.patched) == ("1.16.0", "2.13.0+cpu", True)
"""


@pytest.mark.heavy
def test_real_torch_with_a_git_extension_a_c_sdist_a_patch_and_a_uv_lock(lab, tmp_path):
    (op := Repository(tmp_path / "twice")).commit(OP, tag="v1.0")
    toys.write(tmp_path / "pyproject.toml", 'project = {name = "mine", version = "1", dependencies = ["six<1.17"]}')
    subprocess.run([find_uv_bin(), "lock", f"--python={sys.executable}"], cwd=tmp_path, check=True)
    toys.write(tmp_path / "test_all.py", TEST_OF_ALL)
    toys.write(tmp_path / "a.patch", diff("torch/__init__.py", "import builtins", "import builtins; patched = True"))
    text = f"""
extends = "cpu"
requirements = ["crcmod", "{op.url}@v1.0"]
requirement_files = ["uv.lock"]
patches.torch = ["a.patch"]
tests = ["test_all.py"]
"""
    assert lab.json("build", toys.write(tmp_path / "whole.toml", text)).ok().json["verdict"] == "verified"
    second = lab.json("build", toys.write(tmp_path / "whole.toml", f'{text}env.LATER = "1"\n{toys.SHORT_GATE}')).ok()
    assert "from source" not in second.stderr
