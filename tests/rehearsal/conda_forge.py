"""The Pythons that the vendors' stacks pin, and a CPU torch for them. No public index has such a wheel."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from kiln.site import tools
from kiln.site.config import Site
from kiln.store import download
from rehearsal import parts
from support import toys
from support.runner import CACHE

TORCH = "2.10"  # ascend/torch's, and the nearest to musa/torch's that conda-forge has for Python 3.10
_HEADERS = ("ATen", "c10", "caffe2", "fmt", "pybind11", "torch", "sleef.h")
_BLAS = ("libblas.so.3", "libcblas.so.3", "liblapack.so.3")


@contextmanager
def _as_tool(name, *specs):
    with mock.patch.dict(os.environ, KILN_HOME=str(CACHE / "helpers")), mock.patch.dict(tools.PACKAGES, {name: specs}):
        yield name


def installed(name, *specs):
    """The prefix of these packages."""
    with _as_tool(name, *specs):
        return tools.private_prefix(name, Site())


def python(version, prefix):
    """A folder to put at `prefix`: the interpreter and its headers, with the C++ runtime that the torch below needs."""

    def make(folder):
        with _as_tool("python", f"python {version}.*", "libstdcxx"), tempfile.TemporaryDirectory() as scratch:
            records = tools.packages("python", "linux-64", Site())
            files = [
                download.fetch(download.Source(each["fn"], each["url"], each["sha256"]), Site()) for each in records
            ]
            tools.unpack(files, whole := Path(scratch, "prefix"), prefix, Site())
            for part in (f"lib/python{version}", f"include/python{version}"):
                shutil.copytree(whole / part, folder / part, ignore=shutil.ignore_patterns("ensurepip", "pip*", "*.a"))
            libraries = [each for each in whole.glob("lib/*.so.*") if not re.match("lib(gomp|.*san)", each.name)]
            for path in (*libraries, whole / f"bin/python{version}", whole / "bin/python3"):
                (copy := folder / path.relative_to(whole)).parent.mkdir(exist_ok=True)
                shutil.copy(path, copy, follow_symlinks=False)

    return parts.cached(f"python{version}{prefix.replace('/', '-')}", make)


def torch_wheel(python, version):
    """Laid out as PyTorch's own wheels are. `version` goes in its metadata only."""

    def make(folder):
        prefix = installed(f"torch-{python}", f"python={python}", f"pytorch {TORCH}.* cpu_generic*")
        site = prefix / f"lib/python{python}/site-packages"
        (torch,) = importlib.metadata.distributions(name="torch", path=[str(site)])
        paths = {
            str(path.relative_to(site)): path
            for name in ("torch", "torchgen", "functorch")
            for path in _files(site / name)
        }
        paths |= {
            f"torch/{path.relative_to(prefix)}": path for name in _HEADERS for path in _files(prefix / "include" / name)
        }
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            paths |= {f"torch/lib/{path.name}": path for path in _libraries(prefix, Path(scratch))}
            toys.wheel(
                folder, "torch", version, {name: path.read_bytes() for name, path in paths.items()}, torch.requires
            )

    return next(parts.cached(f"torch-{version}-python{python}", make).glob("*.whl"))


def _files(root):
    return [path for path in (root, *root.rglob("*")) if path.is_file() and path.suffix != ".pyc"]


def _libraries(prefix, scratch):
    """All that torch loads from its prefix. BLAS has three names there, which become three stubs that load it."""
    roots = [prefix / "lib/libtorch_python.so"]
    listing = subprocess.run(["ldd", *roots], capture_output=True, text=True, check=True).stdout
    names = {*re.findall(rf"(\S+) => {re.escape(str(prefix))}/", listing), *(root.name for root in roots)}
    for name in {*names, "libopenblas.so.0"} - {*_BLAS}:
        shutil.copyfile(prefix / "lib" / name, scratch / name)
    for name in _BLAS:
        parts.library(scratch / name, needs=[scratch / "libopenblas.so.0", "-Wl,-rpath,$ORIGIN"])
    # torch loads this one globally. MKL takes OpenMP from it, and Inductor's kernels SLEEF, as from PyTorch's build.
    shared = [scratch / "libsleef.so.3", scratch / "libomp.so"]
    parts.library(scratch / "libtorch_global_deps.so", needs=[*shared, "-Wl,-rpath,$ORIGIN"])
    return list(scratch.iterdir())
