"""Installs one layer's wheels, exactly those, offline. Runs inside the image, with the standard library only.

Wheels in the subfolders overlay-1, overlay-2, ... replace files of those before them. Each folder is a call
of its own, since within one call either wheel may win.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import bytecode
from reproducible import normalized_mtimes

UV = Path(__file__).with_name("uv")


def uv(*arguments: str | Path, **variables: str) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    environment |= {"SOURCE_DATE_EPOCH": str(bytecode.EPOCH), "UV_NO_INSTALLER_METADATA": "1", **variables}
    with tempfile.TemporaryDirectory() as scratch:
        common = ["--python", sys.executable, "--offline", "--no-config", "--cache-dir", f"{scratch}/cache"]
        status = subprocess.run([UV, *arguments, *common], env=environment | {"TMPDIR": scratch}).returncode
    if status:
        sys.exit(status)


def install(folder: Path, target: str | None) -> None:
    calls = [sorted(each.glob("*.whl")) for each in (folder, *sorted(folder.glob("overlay-*")))]
    wheels = [wheel for call in calls for wheel in call]
    names = [wheel.name.partition("-")[0] for wheel in wheels]
    if names:
        print(
            "kiln: installing",
            ", ".join(names[:4]),
            f"and {len(names) - 4} more" * (len(names) > 4),
            flush=True,
        )
    destination = ["--target", target] if target else ["--break-system-packages"]
    for call in filter(None, calls):
        uv(
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-index",
            "--link-mode=hardlink",
            *destination,
            *call,
        )
    if target is None:
        bytecode.compile_all(_worth_compiling(wheels, folder / "skip-bytecode.txt"))


def _worth_compiling(wheels: list[Path], skip_list: Path) -> list[Path]:
    """The wheels' modules, less those that match a pattern of the list; `!pattern` takes some back."""
    patterns = skip_list.read_text().splitlines() if skip_list.exists() else []
    skipped = _any_of([pattern for pattern in patterns if not pattern.startswith("!")])
    kept = _any_of([pattern[1:] for pattern in patterns if pattern.startswith("!")])
    modules: set[str] = set()
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = (re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name) for name in archive.namelist())
            modules.update(name for name in names if name.endswith(".py"))
    site_packages = Path(sysconfig.get_path("purelib"))
    paths = (site_packages / name for name in modules if kept.match(name) or not skipped.match(name))
    return [path for path in paths if path.is_file()]


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", help="a folder for build tools, in place of the environment")
    options = parser.parse_args()
    with nullcontext() if options.target else normalized_mtimes():
        install(options.folder, options.target)
