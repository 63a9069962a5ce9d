"""Compiles bytecode that is the same in every build. Runs inside the image, with the standard library only."""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reproducible import EPOCH, normalized_mtimes

# What a process compiled earlier shows in its output, so batches do not depend on the number of cores.
_BATCH = 150


def compile_all(sources: list[Path]) -> None:
    ordered = sorted(sources)
    # Bytecode records its source's time. Fixing that time keeps it repeatable, and still lets an edit
    # to the source be noticed, at no cost on import.
    for source in ordered:
        os.utime(source, (EPOCH, EPOCH))
    batches = [ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(_compile, batches))


def _compile(batch: list[Path]) -> None:
    # Wheels hold templates and Python 2 files that do not compile; as with pip, that is no error.
    command = [sys.executable, "-BS", "-Wignore", "-m", "compileall", "-fqq", "--invalidation-mode=timestamp"]
    subprocess.run([*command, *batch], env={**os.environ, "PYTHONHASHSEED": "0"}, check=False)


if __name__ == "__main__":  # the standard library of the Python that runs this
    with normalized_mtimes():
        compile_all([path for path in Path(os.__file__).parent.rglob("*.py") if "test" not in path.parts])
