"""What torch.compile and Triton need at run time."""

import os
import shutil
import subprocess
import sysconfig
from functools import cache

FIX = "install g++ and the Python headers (on Debian and Ubuntu: g++ python3-dev)"
LEFT_OUT = "the stack sets image.compiler = false"
_PROGRAM = '#include <Python.h>\n#include <cstdlib>\nextern "C" int probe() { return PY_MAJOR_VERSION; }\n'


@cache
def faults() -> list[str]:
    compiler = os.environ.get("CXX", "g++")  # as Inductor chooses
    # Debian's own scheme points into /usr/local, where the headers are not.
    folders = [sysconfig.get_path("include"), sysconfig.get_path("include", "posix_prefix")]
    headers = [folder for folder in folders if os.path.exists(os.path.join(folder, "Python.h"))]
    found = []
    if not shutil.which(compiler):
        found.append(f"{compiler} is not on PATH; torch.compile and Triton need it at run time")
    if not headers:
        found.append(f"Python.h is not in {folders[-1]}; torch.compile and Triton need it at run time")
    return found or _try_compiling(compiler, headers[0])


def _try_compiling(compiler: str, headers: str) -> list[str]:
    command = [compiler, "-shared", "-fPIC", "-fopenmp", f"-I{headers}", "-x", "c++", "-", "-o", os.devnull]
    done = subprocess.run(command, input=_PROGRAM, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return []
    return [f"{compiler} cannot build a Python extension: {done.stderr.strip()[:500]}"]
