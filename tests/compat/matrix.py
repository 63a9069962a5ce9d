"""Run this folder's tests on other releases of torch: `make test-torch [TORCH="2.11 2.7"]`.

Each gets an environment of its own, which is deleted afterwards. The releases come from conda-forge, whose CPU
builds are a fifth the size of the wheels; 2.11, which it lacks, is the CUDA wheel and needs 5 GB for a while.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parents[2]
FREE_OF_TORCH = ["--ignore=tests/compat/test_activation.py", "--ignore=tests/compat/test_workspace.py"]
TOOLS = ["pytest", "filelock", "numpy<2.4", "cmake", "ninja"]

# The release: its conda packages, and what pip adds. Inductor needs a Triton that it knows.
RELEASES = {
    "2.7": (["python 3.11.*", "pytorch ==2.7.1 cpu_generic*"], []),
    "2.9": (["python 3.11.*", "pytorch ==2.9.1 cpu_generic*"], ["triton==3.6.0"]),
    "2.10": (["python 3.11.*", "pytorch ==2.10.0 cpu_generic*"], ["triton==3.6.0"]),
    "2.11": (["python 3.11.*"], ["torch==2.11.0"]),
    "2.12": (["python 3.11.*", "pytorch ==2.12.1 cpu*"], ["triton==3.6.0"]),
    "2.13": (["python 3.11.*", "pytorch ==2.13.0 cpu*"], ["triton==3.6.0"]),
    "2.14": (["python 3.13.*", "pytorch ==2.14.1 cpu*"], ["triton==3.8.0"]),
}


async def create(folder, conda):
    virtual = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [*conda, "pip", "numpy<2.4"], virtual_packages=virtual)
    await rattler.install(records, folder / "env", cache_dir=folder / "packages", show_progress=False)


def passes(release, pytest_arguments):
    conda, wheels = RELEASES[release]
    (ROOT / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"torch-{release}-", dir=ROOT / ".cache") as name:
        folder = Path(name)
        asyncio.run(create(folder, conda))
        python = folder / "env/bin/python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *wheels, *TOOLS], check=True)
        env = {**os.environ, "PYTHONPATH": str(ROOT / "src"), "COMPAT_TEST_CACHE": str(folder / "cache")}
        tests = [python, "-m", "pytest", "-q", "--confcutdir=tests/compat", "tests/compat", *FREE_OF_TORCH]
        return subprocess.run([*tests, *pytest_arguments], cwd=ROOT, env=env).returncode == 0


def minor(release):
    return ".".join(release.split(".")[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("releases", nargs="*", type=minor, help=f"default: {' '.join(RELEASES)}")
    arguments, pytest_arguments = parser.parse_known_args()
    if unknown := set(arguments.releases) - set(RELEASES):
        parser.error(f"no recipe for {', '.join(sorted(unknown))}; choose from {', '.join(RELEASES)}")
    results = {release: passes(release, pytest_arguments) for release in arguments.releases or RELEASES}
    for release, passed in results.items():
        print(f"torch {release}: {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    os._exit(status)  # rattler's threads can abort an interpreter that is shutting down
