"""Takes the date out of what a step wrote, so that its layer is the same in every build. Runs inside the image.

As a program, it copies files or folders, each to the path after it.
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

EPOCH = 946_684_800
_OURS = Path("/opt/kiln")


@contextmanager
def normalized_mtimes(*new: Path, also: Iterable[Path] = ()) -> Iterator[None]:
    """For a block that writes among Python's packages or to kiln's own folder, makes `new`, or writes under `also`."""
    started, python = time.time() - 1, Path(sys.prefix)
    yield
    if python.is_relative_to(_OURS):
        new += (python,)  # its step may have made it before this program started
    else:
        also = [*also, *(Path(sysconfig.get_path(name)) for name in ("purelib", "platlib", "scripts", "data"))]
    roots = {**dict.fromkeys((_OURS, *also), started), **dict.fromkeys(new, EPOCH)}
    _reset_mtimes([Path("/tmp"), *(path for root, since in roots.items() for path in _written(root, since))])


def _written(root: Path, since: float) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        names = (folder, *(f"{folder}/{name}" for name in (*folders, *files)))
        yield from (Path(name) for name in names if os.lstat(name).st_mtime > since)


def _reset_mtimes(paths: list[Path]) -> None:
    """With the folders above them, which the layer lists too. So it may /etc, where Podman mounts its own files."""
    folders = {Path("/etc"), *(path.parent for path in paths)}
    for path in {*paths, *folders, *(parent for folder in folders for parent in folder.parents)}:
        with suppress(OSError):  # a mount, such as /etc/hosts, is in no layer
            os.utime(path, (EPOCH, EPOCH), follow_symlinks=False)


def copy_reproducibly(source: Path, target: Path) -> None:
    folders = []
    for path in (source, *sorted(source.rglob("*"))):
        copy = target / path.relative_to(source)
        folders.append(folder := (copy if path.is_dir() else copy.parent).resolve())
        folder.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            copy.unlink(missing_ok=True)
            shutil.copy(path, copy)
            # A time that follows the contents: bytecode and HTTP caches take files of one size and time for the same.
            with path.open("rb") as file:
                os.utime(copy, (EPOCH + zlib.crc32(file.read(1 << 24)) % (1 << 28),) * 2)
    _reset_mtimes(folders)


if __name__ == "__main__":
    for source, target in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        copy_reproducibly(Path(source), Path(target))
