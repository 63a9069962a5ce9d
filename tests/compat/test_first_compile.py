"""What Inductor asks of the compiler before its first kernel. Each case is a process, with a compiler that logs."""

import os
import platform
import sys

import pytest
from compat import builds

from support import toys

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64's instruction sets")]

# It only pretends to precompile, which takes long.
COMPILER = """#!/bin/sh
echo "$*" >> "$0.log"
case "$*" in *c++-header*) exit 0;; *$REFUSED*) exit 1;; esac
exec g++ "$@"
"""
SETS = "from torch._inductor.cpu_vec_isa import valid_vec_isa_list; print(*valid_vec_isa_list(), sep=',')"
QUEUE_KERNELS = """
import os, pathlib
from torch._inductor import codecache
def precompiled_after(names):
    for name in names:
        codecache.CppPythonBindingsCodeCache.load_async(f"// {name}")
    return "c++-header" in pathlib.Path(os.environ["CXX"] + ".log").read_text()
print(precompiled_after("abcd"), precompiled_after("e"))
"""


def run(folder, program, **env):
    compiler = toys.write(folder / "g++", COMPILER)
    compiler.chmod(0o755)
    own = {"CXX": compiler, "TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder / "cache", "REFUSED": "nothing-at-all"}
    one_core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    done = builds.run(
        sys.executable, "-c", f"{one_core}\nimport kiln_compat\n{program}", env=builds.BYTECODE | own | env
    )
    return done.stdout.splitlines()


def test_no_trial_kernel_is_built_and_the_header_waits_for_a_fifth_kernel(tmp_path):
    sets, precompiled = run(tmp_path, f"{SETS}\n{QUEUE_KERNELS}", REFUSED="-mavx512f")
    assert (sets, precompiled) == ("avx2", "False True")
    assert not any("__avx_chk_kernel" in path.read_text() for path in tmp_path.rglob("*.cpp"))


@pytest.mark.heavy
def test_the_instruction_sets_are_those_that_torch_finds_by_building(tmp_path):
    assert run(tmp_path / "ours", SETS) == run(tmp_path / "torch", SETS, KILN_COMPAT="-quick_isa_probe")
