"""Spares Inductor's first compile for the CPU the work that does not depend on the graph."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from kiln_compat._activation import NotApplicable

# What torch's trial kernel calls, by the vectors' width in bits.
_SLEEF = {256: "Sleef_expf8_u10", 512: "Sleef_expf16_u10"}
_KERNEL_HEADER = "torch/csrc/inductor/cpp_prefix.h"
# Precompiling the header takes one core as long as it then saves on this many kernels.
_KERNELS_PER_CORE = 4


def probe_quickly() -> str:
    """For each instruction set of the CPU, torch builds and loads a kernel, which takes seconds.

    That shows that the compiler has the instructions, and that libtorch has Sleef for them. Both can be asked.
    """
    if os.uname().machine != "x86_64":
        raise NotApplicable("only x86-64 has several instruction sets to try")
    isa = sys.modules["torch._inductor.cpu_vec_isa"].VecISA
    by_building = isa.check_build

    @functools.wraps(by_building)
    def check_build(self: Any, code: str) -> bool:
        if code != isa._avx_code or self.bit_width() not in _SLEEF:
            return bool(by_building(self, code))
        return _compiler_takes(self.build_arch_flags()) and _libtorch_has(_SLEEF[self.bit_width()])

    isa.check_build = check_build
    return "Inductor asks the compiler and libtorch for their instruction sets, and builds no trial kernels"


def _compiler_takes(flags: str) -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler

    command = [get_cpp_compiler(), *flags.split(), "-E", "-xc++", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def _libtorch_has(symbol: str) -> bool:
    return hasattr(ctypes.CDLL(sys.modules["torch._C"].__file__), symbol)  # dlsym also searches what it links


def precompile_when_it_pays() -> str:
    """torch precompiles its header before the first kernel, even one that it then finds in its cache."""
    codecache: Any = sys.modules["torch._inductor.codecache"]
    if not hasattr(codecache, "_precompile_header"):
        raise NotApplicable("this torch precompiles no header")
    write, precompile, headers = codecache.write, codecache._precompile_header, Path(codecache._HEADER_DIR)
    most = _KERNELS_PER_CORE * min(len(os.sched_getaffinity(0)), 4)
    to_build = set()

    @functools.wraps(write)
    def write_and_count(*args: Any, **kwargs: Any) -> Any:
        key, path = write(*args, **kwargs)
        if path.endswith(".main.cpp") and not os.path.exists(f"{path.removesuffix('.cpp')}.so"):
            to_build.add(key)
        return key, path

    @functools.wraps(precompile)
    def precompile_or_not(header: str, *args: Any, **kwargs: Any) -> Any:
        pays = len(to_build) > most or (to_build and any(headers.glob("*.gch")))
        return precompile(header, *args, **kwargs) if pays or header != _KERNEL_HEADER else None

    codecache.write, codecache._precompile_header = write_and_count, precompile_or_not
    return f"Inductor precompiles its header once it has more than {most} kernels to build"
