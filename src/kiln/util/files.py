"""Reading files as people save them, and writing them so that a kill leaves the old one or the new."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kiln.util.errors import BadInput

MIB = 1024 * 1024

Files = dict[str, Path | bytes]  # the contents of a folder that is yet to be written, by relative name


def read_text(path: Path, limit: int = MIB) -> str:
    """The text of a UTF-8 or UTF-16 file of at most `limit` bytes, with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("file.unreadable", f"{path}: {error.strerror}", "Check the path and its permissions.") from error
    if len(data) > limit:
        raise BadInput(
            "file.too-large",
            f"{path}: larger than {limit // MIB} MiB, the limit for this kind of file",
            "Check that this is the file you meant.",
        )
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(
            "file.encoding", f"{path}: line {line} is neither UTF-8 nor UTF-16", "Save the file as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_replaceable(path: Path) -> None:
    """A rename would take the place of a pipe, or even of /dev/null."""
    if path.exists() and not path.is_file():
        raise BadInput("usage", f"cannot write {path}: it is not a plain file", "Name another file.")


def require_writable(path: Path, flag: str) -> None:
    """To be told at the start of a long run, and not at its end."""
    require_replaceable(path)
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput("usage", f"{flag} cannot write {path}", "Name a file in a folder that you can write.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block ends well, and is removed otherwise."""
    require_replaceable(path)
    path = Path(os.path.realpath(path))  # a link is written through
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sha256_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(MIB):
            digest.update(block)
    return digest.hexdigest()


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


def tree(root: Path) -> dict[str, Path]:
    """The files of one of kiln's own folders, by relative name. A user's go through `selection.select_files`."""
    paths = (path for path in sorted(root.rglob("*")) if path.parent.name != "__pycache__" and path.is_file())
    return {str(path.relative_to(root)): path for path in paths}


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if abs(size) < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def mode_of(source: Path | bytes) -> int:
    return 0o755 if isinstance(source, Path) and source.stat().st_mode & 0o100 else 0o644
