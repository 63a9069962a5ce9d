"""A build context: every file that a Dockerfile may mount, by its name there."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from kiln.stack.model import Stack
from kiln.store import layout
from kiln.util.digests import fingerprint, sha256_of
from kiln.util.files import Files, mode_of, short_hash, write_atomically

T = TypeVar("T")


def name_of(stack: Stack) -> str:
    """Stable from run to run, since BuildKit resends only what changed in a folder that it knows."""
    return f"{stack.vendor.name}-{stack.slug}-{stack.chip}-{stack.platform.arch}-{short_hash(str(stack.path))[:6]}"


def under(folder: str, files: Mapping[str, T]) -> dict[str, T]:
    return {f"{folder}/{name}": source for name, source in files.items()}


def digest(files: Files, *more: str) -> str:
    """A file of the store is not read, since its path there holds its hash."""
    return fingerprint(files | {name: bytes(path) for name, path in in_store(files).items()}, *more)


def in_store(files: Files) -> dict[str, Path]:
    """Those that lie in the store, with their paths within it."""
    root = layout.root()
    paths = {name: source for name, source in files.items() if isinstance(source, Path)}
    return {name: path.relative_to(root) for name, path in paths.items() if path.is_relative_to(root)}


def write(files: Files, folder: Path) -> None:
    """Make `folder` hold exactly these files. Unchanged ones are left alone, so the engine need not reread them."""
    for path in list(folder.rglob("*")):
        if not path.is_dir() and str(path.relative_to(folder)) not in files:
            path.unlink()
    for name, source in files.items():
        _write_one(source, folder / name)
    # Whatever the user's umask, any UID in the image must be able to read what is copied there.
    for subfolder, _, _ in os.walk(folder, topdown=False):
        if os.listdir(subfolder) or os.path.relpath(subfolder, folder) in files:
            os.chmod(subfolder, 0o755)
        else:
            os.rmdir(subfolder)


def _write_one(source: Path | bytes, path: Path) -> None:
    if isinstance(source, Path) and source.is_dir():  # an empty one
        if path.is_file():
            path.unlink()
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():  # a project's folder has become a file
        shutil.rmtree(path)
    if isinstance(source, Path) and source.is_relative_to(layout.root()):
        if not (path.exists() and path.samefile(source)):
            path.unlink(missing_ok=True)
            try:
                os.link(source, path)
            except OSError:  # a file system without hard links
                shutil.copy2(source, path)
        return
    if isinstance(source, bytes):
        if not path.exists() or path.read_bytes() != source:
            write_atomically(path, source)
    elif not path.exists() or sha256_of(source) != sha256_of(path):
        path.unlink(missing_ok=True)
        shutil.copyfile(source, path)
    if path.stat().st_mode & 0o777 != mode_of(source):
        path.chmod(mode_of(source))
