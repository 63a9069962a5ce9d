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
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

import bytecode
import records
import symbols
from reproducible import normalized_mtimes

UV = Path(__file__).with_name("uv")
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))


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
        is_left_out, is_stripped, is_skipped = (
            _matcher(folder / name) for name in ("leave-out.txt", "strip.txt", "skip-bytecode.txt")
        )
        modules = set()
        for files in map(_names_in, wheels):
            _slim(files, is_left_out, is_stripped)
            modules |= {name for name in files if name.endswith(".py") and not is_skipped(name)}
        bytecode.compile_all([path for name in modules if (path := SITE_PACKAGES / name).is_file()])


def restore(folder: Path) -> None:
    """Puts back what was left out."""
    is_left_out = _matcher(folder / "leave-out.txt")
    for wheel in sorted(folder.rglob("*.whl")):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(SITE_PACKAGES, [name for name in archive.namelist() if is_left_out(name)])


def _slim(names: list[str], is_left_out: Callable[[str], bool], is_stripped: Callable[[str], bool]) -> None:
    gone = set(filter(is_left_out, (name for name in names if ".dist-info/" not in name)))
    for path in (SITE_PACKAGES / name for name in gone if not name.endswith("/")):
        path.unlink(missing_ok=True)
    for folder in sorted({parent for name in gone for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it holds something else too
            (SITE_PACKAGES / folder).rmdir()
    libraries = (name for name in names if is_stripped(name) and (SITE_PACKAGES / name).is_file())
    stripped = [name for name in libraries if symbols.strip(SITE_PACKAGES / name)]
    if gone or stripped:
        record = next(name for name in names if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
        records.update(SITE_PACKAGES / record, [*gone, *stripped])


def _names_in(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        return [re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name) for name in archive.namelist()]


def _matcher(listing: Path) -> Callable[[str], bool]:
    """Whether a name matches a pattern of the list; `!pattern` takes some back."""
    patterns = listing.read_text().splitlines() if listing.exists() else []
    listed = _any_of([pattern for pattern in patterns if not pattern.startswith("!")])
    taken_back = _any_of([pattern[1:] for pattern in patterns if pattern.startswith("!")])
    return lambda name: bool(listed.match(name)) and not taken_back.match(name)


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", help="a folder for build tools, in place of the environment")
    parser.add_argument("--restore", action="store_true", help="install only what was left out")
    options = parser.parse_args()
    with nullcontext() if options.target else normalized_mtimes():
        restore(options.folder) if options.restore else install(options.folder, options.target)
