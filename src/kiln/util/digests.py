"""Hashes of users' files. A large one is read again only once it has changed."""

import hashlib
import time
from pathlib import Path

from kiln.util import home
from kiln.util.files import MIB, Files, mode_of, sha256_file, short_hash, write_atomically

_WORTH_REMEMBERING = 16 * MIB
_COARSEST_TICK = 2  # seconds; a younger file can change again and keep its times


def sha256_of(path: Path) -> str:
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING or time.time() - status.st_ctime < _COARSEST_TICK:
        return sha256_file(path)
    # Any write moves ctime, and no program can set it back.
    state = short_hash(
        *map(str, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    )
    note = home.folder("cache", "sha256") / state
    if not note.exists():
        write_atomically(note, sha256_file(path).encode())
    return note.read_text()


def fingerprint(files: Files, *more: str) -> str:
    digest = hashlib.sha256("\0".join(more).encode())
    for name, source in sorted(files.items()):
        if isinstance(source, bytes):
            content = hashlib.sha256(source).hexdigest()
        else:
            content = "an empty folder" if source.is_dir() else sha256_of(source)
        digest.update(f"\0{name}\0{content}\0{mode_of(source)}".encode(errors="surrogateescape"))
    return digest.hexdigest()
