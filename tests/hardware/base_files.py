"""Lists the files of this Debian or Ubuntu machine that make a base image: its compilers, and this Python with torch.

The driver is not among them. The argument is where to write dpkg's records of the packages that are.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

DEBS = ["apt", "ca-certificates", "cmake", "g++", "ninja-build", "python3-dev"]
WHEELS = ["cmake", "ninja", "numpy", "torch"]
OF_TOOLKIT = ["bin/**/*", "nvvm/**/*", "include", "lib64", "targets/*/include/**/*", "targets/*/lib/libcuda*rt*"]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def debs():
    listing = output("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Essential}\n")
    installed = dict(re.findall(r"(?m)^installed (\S+) (yes)?", listing))
    wanted = [name for name, is_essential in installed.items() if is_essential or name in DEBS]
    needed = output("apt-cache", "depends", "--recurse", "--installed", "--important", *wanted)
    return sorted(installed.keys() & {line.partition(":")[0] for line in needed.splitlines()})


def system_files(packages):
    yield from (Path(line) for line in output("dpkg", "--listfiles", *packages).splitlines() if line.startswith("/"))
    # No package lists what its scripts make.
    yield from map(Path, ["/bin", "/lib", "/lib64", "/sbin", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"])
    for name in ("awk", "cc", "c++", "which"):
        yield from (Path("/usr/bin", name), Path("/etc/alternatives", name))


def python_files():
    yield from Path(sys.prefix).glob("bin/python*")
    yield from (Path(sys.prefix, "pyvenv.cfg"), Path(sys.prefix, "lib64"), Path(sys.executable).resolve())
    if sys.base_prefix != "/usr":
        yield from (path for path in Path(sys.base_prefix).rglob("*") if "site-packages" not in path.parts)
    waiting, seen = [Requirement(name) for name in WHEELS], set()
    for asked in waiting:
        if str(asked) not in seen:
            seen.add(str(asked))
            with suppress(metadata.PackageNotFoundError):
                for path in (Path(file.locate()) for file in metadata.files(asked.name)):
                    yield path
                    yield path.parent / "__pycache__" / f"{path.stem}.{sys.implementation.cache_tag}.pyc"
                needs = map(Requirement, metadata.requires(asked.name) or [])
                extras = [{"extra": extra} for extra in ("", *asked.extras)]
                waiting += [each for each in needs if not each.marker or any(map(each.marker.evaluate, extras))]


def toolkit_files():
    """nvcc, without the gigabytes of libraries beside it."""
    if nvcc := shutil.which("nvcc"):
        toolkit = Path(nvcc).resolve().parents[1]
        yield from (path for pattern in OF_TOOLKIT for path in toolkit.glob(pattern) if "gdb" not in path.name)


if __name__ == "__main__":
    packages = debs()
    Path(sys.argv[1]).write_text(output("dpkg-query", "--status", *packages))
    listed = filter(os.path.lexists, {*system_files(packages), *python_files(), *toolkit_files()})
    print(*sorted({os.path.relpath(path.parent.resolve() / path.name, "/") for path in listed} - {"."}), sep="\n")
