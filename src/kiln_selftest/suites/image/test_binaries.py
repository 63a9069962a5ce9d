"""Would every shared library load, those that are only loaded on demand too?"""

import os
import re
import sys
from collections import defaultdict

import pytest

from kiln_selftest.inspection import installed, loader
from kiln_selftest.inspection.linkage import Linkage, describe_symbols
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import fail, note, require_none, skip, warn

_SHARED = re.compile(r"\.so(\.\d+)*$")
_FOR_ANOTHER_PYTHON = re.compile(rf"\.cpython-(?!{sys.version_info[0]}{sys.version_info[1]}\D)")


@pytest.fixture(scope="module")
def linkage(manifest: Manifest) -> Linkage:
    paths = {
        file.name: file.path
        for package in installed.of_the_stack(manifest)
        for file in package.files
        if _SHARED.search(file.name) and not _FOR_ANOTHER_PYTHON.search(file.name)
    }
    if manifest.ops_folder:
        paths |= {str(path): str(path) for path in manifest.ops_folder.rglob("*.so")}
    return Linkage(paths, os.environ)


def _required(names: list[str], manifest: Manifest) -> list[str]:
    return [name for name in sorted(names) if not loader.matches(name, list(manifest.optional_binaries))]


def test_libraries(linkage: Linkage, manifest: Manifest) -> None:
    damaged = _required(list(linkage.damaged), manifest)
    faults = [f"{name} is damaged: {linkage.damaged[name]}" for name in damaged]
    drivers, indirect = set(), defaultdict(list)
    for name in _required(list(linkage.binaries), manifest):
        for library, asker in linkage.missing_libraries(name):
            if loader.matches(library, manifest.driver_libraries):
                drivers.add(library)
            elif asker == linkage.binaries[name].path:
                faults.append(f"{library} is not found; {name} needs it")
            else:
                indirect[library, asker].append(name)
        faults += [
            f"{library} is too old: {name} needs {version}" for version, library in linkage.missing_versions(name)
        ]
    reported = {linkage.binaries[name].path for name in _required(list(linkage.binaries), manifest)}
    faults += [f"{library} is not found; {asker} needs it" for library, asker in indirect if asker not in reported]
    require_none(
        faults,
        fix="install the library, and name its folder in LD_LIBRARY_PATH as ENV (not in .bashrc or an "
        "entrypoint); list a binary that is never loaded under selftest.optional_binaries",
    )
    note(f"{len(linkage.binaries)} binaries")
    if drivers:
        note(f"left to the host's driver: {', '.join(sorted(drivers))}")


def test_symbols(linkage: Linkage, manifest: Manifest) -> None:
    faults = [
        f"{name} has unresolved symbols: {describe_symbols(symbols)}"
        for name in _required(list(linkage.binaries), manifest)
        if (symbols := linkage.missing_symbols(name))
    ]
    require_none(faults, fix="it was built against another torch or SDK: install the build made for this one")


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
