"""Fills a container's empty caches from those that `[warm]` kept in the image. Read at start-up, so it imports only os.

A cache must be writable, and the image may not be. So the kept files stay where they are, and a library's own folder
gets copies when that library is imported.
"""

import os

from kiln_compat._activation import NotApplicable, Patch

KEPT = os.environ.get("KILN_WARM")
# The variable that names each cache's folder, and a module that is imported before the cache is read.
CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "torch._inductor.codecache",
    "TRITON_CACHE_DIR": "triton",
    "VLLM_CACHE_ROOT": "vllm",
    "NUMBA_CACHE_DIR": "numba",
    **dict.fromkeys(os.environ.get("KILN_WARM_CACHES", "").split(), "torch"),  # the vendor's
}


def this_cpu() -> str:
    """All that decides Inductor's CPU code: what -march=native means here, and torch's own switch.

    Inductor's keys leave both out, so it would run another CPU's kernels, and crash or give wrong numbers.
    """
    import hashlib
    import subprocess

    command = [os.environ.get("CXX", "g++"), "-march=native", "-dM", "-E", "-xc++", os.devnull]
    try:
        macros = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    except OSError:  # then Inductor can neither build a kernel nor look one up
        macros = []
    features = sorted(macro for macro in macros if "__tune_" not in macro)
    return hashlib.sha256(repr((features, os.environ.get("ATEN_CPU_CAPABILITY"))).encode()).hexdigest()[:16]


def _fill(variable: str) -> str:
    import json

    from kiln_compat._copies import place

    try:
        with open(f"{KEPT}/{variable}.json") as file:
            kept = json.load(file)
    except FileNotFoundError:
        raise NotApplicable(f"nothing was kept for {variable}") from None
    folder = kept["folder"]
    if os.environ.get(variable) != folder:  # entries hold their own paths
        raise NotApplicable(f"{variable} is no longer {folder}")
    if kept["cpu"] and kept["cpu"] != this_cpu():
        raise NotApplicable(f"{variable} was warmed on another kind of CPU")
    for name in kept["files"]:
        place(f"{KEPT}/{variable}/{name}", f"{folder}/{name}")
    return f"{folder} has the {len(kept['files'])} files that were kept"


def _patch(variable: str) -> Patch:
    return Patch("warm_caches", lambda: _fill(variable), after=(CACHES[variable],))


PATCHES = [_patch(variable) for variable in CACHES if KEPT]
