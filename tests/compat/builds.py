"""Compiles what the tests need for the running torch, once, into the checkout's cache."""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2]
STAND_INS = ROOT / "tests/compat/standins"
CACHE = Path(os.environ.get("COMPAT_TEST_CACHE", ROOT / ".cache/compat"))
DEVICE = os.environ.get("COMPAT_TEST_DEVICE", "cpu")  # see conftest.py
# Importing torch or Triton takes half the time with bytecode, which they may have been installed without.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": None}


def run(*command, env=None, check=True):
    """`env` adds to ours; None removes a variable."""
    merged = {name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    done = subprocess.run(list(map(str, command)), env=merged, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 or not check, f"{done.stdout}\n{done.stderr}"
    return done


def _cached(name, sources, make):
    digest = hashlib.sha256(f"{torch.__file__} {torch.__version__}".encode())
    for path in sorted(path for source in sources for path in (source, *source.rglob("*"))):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    folder = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "done").touch()
    return folder


def compile_against_torch(source, library, *flags):
    """The second of each pair of folders is conda's."""
    folders = (Path(torch.__file__).parent, Path(sys.prefix))
    search = [flag for folder in folders for flag in (f"-I{folder}/include", f"-L{folder}/lib")]
    libraries = ("-ltorch_cpu", "-lc10")
    run("c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library, *search, *flags, *libraries)


@functools.cache
def host_device():
    """A folder that is both a MUSA SDK and the place of torch_musa's library."""

    def make(folder):
        shutil.copytree(STAND_INS / "sdk", folder, dirs_exist_ok=True)
        for name in ("lib", "torch_musa/lib"):
            (folder / name).mkdir(parents=True)
        runtime = folder / "lib/libmusart.so"
        run("c++", "-O2", "-shared", "-fPIC", f"-I{folder}/include", folder / "runtime.cpp", "-o", runtime)
        plugin = folder / "torch_musa/lib/libmusa_python.so"
        compile_against_torch(STAND_INS / "host_device.cpp", plugin, runtime)

    return _cached("host-device", [STAND_INS / "sdk", STAND_INS / "host_device.cpp"], make)


def build_ops(out, *arguments, check=True, script=ROOT / "ops/build.py"):
    env = {"MUSA_HOME": host_device(), "PYTHONPATH": host_device()} if "musa" in arguments else {}
    return run(sys.executable, script, "--out", out, *arguments, env=env, check=check)


@functools.cache
def ops(gpu="musa", arch="mp_31"):
    """The CPU's kernels and a GPU's. Those for MUSA are compiled by the stand-in, for the CPU."""
    sources = [ROOT / "ops", STAND_INS / "sdk", STAND_INS / "host_device.cpp"]
    return _cached(f"ops-{arch}", sources, lambda folder: build_ops(folder, "--gpu", gpu, "--arch", arch))


def stand_in_environment():
    """For a process in which `import torch_musa` or `import torch_npu` gives the host-memory device."""
    paths = [STAND_INS / "site", ROOT / "tests", ROOT / "src", os.environ.get("PYTHONPATH")]
    return {
        **BYTECODE,
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "HOST_DEVICE_BUILD": host_device(),
        "KILN_OPS_DIR": ops(),
        "KILN_COMPAT": None,
        "OMP_NUM_THREADS": 1,
        "TRITON_INTERPRET": 1,
        "TORCHINDUCTOR_COMPILE_THREADS": 1,
    }


@functools.cache
def triton_ascend():
    """The real wheel, with the one dependency that it forgets to declare."""
    packages = ["triton-ascend==3.2.0", "pybind11"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", *packages, "--target"]
    return _cached(f"triton-ascend-3.2.0-{sys.implementation.cache_tag}", [], lambda folder: run(*install, folder))
