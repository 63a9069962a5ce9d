import ctypes
import os
import subprocess
from pathlib import Path

import torch_npu  # noqa: F401
import triton  # noqa: F401


def _precompiled_header():
    """triton-ascend 3.2.0 keeps one in Triton's cache (backends/ascend/driver.py). clang checks its source's time."""
    header = Path(os.environ["TRITON_CACHE_DIR"], "precompiled.h")
    if is_new := not header.exists():
        header.parent.mkdir(exist_ok=True)
        header.write_text("#include <stddef.h>\n")
        subprocess.run(["clang++", "-xc++-header", header, "-o", f"{header}.gch"], check=True)
    subprocess.run(["clang++", "-include-pch", f"{header}.gch", "-fsyntax-only", "-xc++", os.devnull], check=True)
    return is_new


def compiled():
    os.close(os.open("/dev/davinci0", os.O_RDWR))
    status = ctypes.CDLL("libacl_op_compiler.so").standInCompile(b"add")
    assert status >= 0, "CANN's operator compiler did not start"
    return [name for name, is_new in {"add": status, "header": _precompiled_header()}.items() if is_new]
