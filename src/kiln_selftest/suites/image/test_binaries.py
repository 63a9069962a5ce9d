"""Would every shared library that matters load, those that are only loaded on demand too?"""

import os

import pytest

from kiln_selftest.inspection import loader
from kiln_selftest.inspection.binaries import Binaries, Weight
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import fail, note, require_none, skip, warn


@pytest.fixture(scope="module")
def binaries(manifest: Manifest) -> Binaries:
    return Binaries(manifest, os.environ)


def test_libraries(binaries: Binaries) -> None:
    faults = binaries.weighed_faults()
    note(f"{len(binaries.names)} binaries")
    if binaries.drivers:
        note(f"left to the host's driver: {', '.join(sorted(binaries.drivers))}")
    if unused := [name for name in binaries.broken if binaries.weight_of(name) is Weight.NONE]:
        note(f"{len(unused)} variants and plug-ins would not load, and need not")
    binaries.judge({fault: weight for fault, weight in faults.items() if not fault.symbols})


def test_symbols(binaries: Binaries) -> None:
    binaries.judge({fault: weight for fault, weight in binaries.weighed_faults().items() if fault.symbols})


def test_driver_stubs(manifest: Manifest) -> None:
    """A stub that the loader finds by itself can hide the host's real driver."""
    if not manifest.driver_stubs:
        skip("the stack has no driver stubs")
    searched = {*loader.environment_folders(os.environ), *map(os.path.dirname, loader.cached_libraries())}
    searched = set(map(os.path.realpath, searched))
    require_none(
        (
            f"the loader searches {folder}, which holds driver stubs"
            for folder in manifest.driver_stubs
            if os.path.realpath(folder) in searched
        ),
        fix="take the folder out of LD_LIBRARY_PATH and ld.so.conf",
    )


def test_gpu_ops(manifest: Manifest) -> None:
    if manifest.foreign or manifest.gpu_ops == "off":
        skip("the stack compiles no GPU ops")
    gpu = (manifest.ops_build or {}).get("gpu")
    if not gpu:
        fail(f"The stack's GPU ops are {manifest.gpu_ops}, but the image has no record of compiling them")
    if not gpu["built"]:
        problem = f"The {gpu['kind']} ops did not compile for {gpu['arch']}"
        if manifest.gpu_ops == "required":
            fail(f"{problem}:\n{gpu['output']}")
        warn(f"{problem}, so kiln_compat uses the vendor's ATen ops. The compiler said:\n{gpu['output']}")
    note(f"{gpu['kind']} {gpu['arch']}")
