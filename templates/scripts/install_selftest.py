"""Copies the self-test and the compiled ops into the image. Runs inside the image."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import bytecode
from reproducible import normalized_mtimes

_LAUNCHER = """#!{python}
import runpy

runpy.run_path("{root}/selftest/kiln_selftest/__main__.py", run_name="__main__")
"""


def install(payload: Path, ops: Path, root: Path) -> None:
    print("kiln: installing the self-test", flush=True)
    for source, name in ((payload, "selftest"), (ops, "ops")):
        shutil.copytree(source, root / name, dirs_exist_ok=True)
    bytecode.compile_all(list((root / "selftest").rglob("*.py")))

    launcher = root / "bin" / "kiln-selftest"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(_LAUNCHER.format(python=sys.executable, root=root))
    launcher.chmod(0o755)
    if shutil.which("python") is None:  # an adopted image may have python3 alone
        launcher.with_name("python").symlink_to(sys.executable)


if __name__ == "__main__":
    with normalized_mtimes(Path(sys.argv[3], "selftest"), Path(sys.argv[3], "ops")):
        install(*map(Path, sys.argv[1:]))
