"""Copies the self-test into the image and puts it on PATH. Runs inside the image."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import bytecode

_LAUNCHER = """#!{python}
import runpy

runpy.run_path("{root}/selftest/kiln_selftest/__main__.py", run_name="__main__")
"""


def install(kit: Path, root: Path) -> None:
    print("kiln: installing the self-test", flush=True)
    shutil.copytree(kit, root / "selftest", dirs_exist_ok=True)
    bytecode.compile_all(list((root / "selftest").rglob("*.py")))

    launcher = root / "bin" / "kiln-selftest"
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text(_LAUNCHER.format(python=sys.executable, root=root))
    launcher.chmod(0o755)
    if shutil.which("python") is None:  # an adopted image may have python3 alone
        launcher.with_name("python").symlink_to(sys.executable)


if __name__ == "__main__":
    install(Path(sys.argv[1]), Path(sys.argv[2]))
