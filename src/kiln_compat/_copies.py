"""Writable copies of the caches in a read-only image. Imported only where there is something to copy."""

import math
import os
import shutil
from contextlib import suppress


def place(source: str, target: str, *, link_from_bytes: float = math.inf) -> None:
    """Unless it is there. Whole or not at all, since a server's workers all do this at once."""
    if os.path.lexists(target):
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    scratch = f"{target}.{os.urandom(4).hex()}.tmp"
    # Nothing writes to a library again, and through a link it loads even if the folder is mounted noexec.
    if target.endswith(".so") or os.path.getsize(source) >= link_from_bytes:
        os.symlink(source, scratch)
    else:
        shutil.copy2(source, scratch)  # with its time, which ninja and clang compare
    os.replace(scratch, target)


def mirror(source: str, target: str, *, link_from_bytes: float = math.inf) -> None:
    """As much of a tree as this user may read."""
    for folder, subfolders, files in os.walk(source):
        copy = target + folder.removeprefix(source)
        with suppress(FileExistsError):
            os.makedirs(copy)
            os.chmod(copy, os.stat(folder).st_mode | 0o700)
        for name in (*files, *subfolders):
            if os.path.islink(path := f"{folder}/{name}"):
                with suppress(FileExistsError):
                    os.symlink(os.readlink(path), f"{copy}/{name}")
            elif os.path.isfile(path) and os.access(path, os.R_OK):
                place(path, f"{copy}/{name}", link_from_bytes=link_from_bytes)
