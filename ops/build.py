"""Compile kiln_compat's kernels for the torch of the Python that runs this script.

Needs CMake, Ninja and a C++ compiler, and neither a network nor a device. It reads torch's files and never
imports it, because a vendor's torch may not import without a driver.
"""

import argparse
import importlib.util
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
GPUS = sorted(path.parent.name for path in SOURCES.glob("gpu/*/toolchain.cmake"))


def find_torch() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no torch. Run this script with the Python that will load the ops.")
    return Path(spec.origin).parent


def uses_cxx11_abi(torch: Path) -> bool:
    """Only builds with the old ABI need to say so."""
    return not any("_GLIBCXX_USE_CXX11_ABI=0" in path.read_text() for path in torch.glob("share/cmake/*/*.cmake"))


def compile_library(kind: str, definitions: dict[str, object], out: Path) -> str | None:
    """Put libkiln_<kind>.so in `out`. Returns the tools' output if that failed."""
    library = f"libkiln_{kind}.so"
    (out / library).unlink(missing_ok=True)
    # A virtual environment that was not activated still has its CMake and Ninja.
    search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    cmake = shutil.which("cmake", path=search_path)
    if cmake is None:
        return "cmake was not found. Install it with: pip install cmake ninja"
    with tempfile.TemporaryDirectory(prefix="kiln-ops-") as work:
        options = [f"-D{name}={value}" for name, value in definitions.items()]
        for arguments in (["-G", "Ninja", "-S", str(SOURCES), "-B", work, *options], ["--build", work]):
            step = subprocess.run(
                [cmake, *arguments],
                env={**os.environ, "PATH": search_path},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            if step.returncode != 0:
                return step.stdout.replace(work, "<build>")
        shutil.move(Path(work, library), out / library)
    return None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="folder for the libraries and build.json")
    parser.add_argument("--gpu", choices=GPUS, help="also build the GPU kernels")
    parser.add_argument("--arch", help="the chip, as its compiler spells it: 90 for CUDA, mp_31 for MUSA")
    parser.add_argument("--optional", action="store_true", help="record a failed GPU build, and succeed")
    arguments = parser.parse_args()
    if bool(arguments.gpu) != bool(arguments.arch):
        parser.error("--gpu and --arch go together")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch = find_torch()
    common: dict[str, object] = {
        "TORCH_DIR": torch,
        "TORCH_CXX11_ABI": int(uses_cxx11_abi(torch)),
        "PYTHON_PREFIX": sys.prefix,
        "PYTHON_PATH": ";".join(os.path.abspath(entry) for entry in sys.path),
    }
    libraries = {"cpu": common}
    if arguments.gpu:
        libraries[arguments.gpu] = {**common, "GPU": arguments.gpu, "GPU_ARCH": arguments.arch}

    arguments.out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        jobs = {kind: pool.submit(compile_library, kind, libraries[kind], arguments.out) for kind in libraries}
    failures = {kind: output for kind, job in jobs.items() if (output := job.result()) is not None}

    gpu = arguments.gpu and {
        "kind": arguments.gpu,
        "arch": arguments.arch,
        "built": arguments.gpu not in failures,
        "output": failures.get(arguments.gpu, ""),
    }
    record = {"format": 1, "torch": runpy.run_path(str(torch / "version.py"))["__version__"], "gpu": gpu}
    (arguments.out / "build.json").write_text(json.dumps(record, indent=2) + "\n")

    for kind, output in failures.items():
        print(f"The {kind} kernels did not build:\n{output}", file=sys.stderr)
    tolerated = {arguments.gpu} if arguments.optional else set()
    return 1 if failures.keys() - tolerated else 0


if __name__ == "__main__":
    sys.exit(main())
