"""A tar file whose last member is the SHA-256 of every byte before it. Any tar unpacks it; no flipped bit passes."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kiln.engine.archive import header, padding
from kiln.util.errors import BadInput, Refused
from kiln.util.files import MIB, replacing

_SEAL = "SHA256"
_SEAL_SIZE = 4 * tarfile.BLOCKSIZE  # a header, the checksum, and the two empty blocks that end an archive
_PLAIN_PATH = re.compile(r"\w[\w.+!-]*(/\w[\w.+!~%:-]*)*", re.ASCII)


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._checksum = hashlib.sha256()
        self._names: set[str] = set()

    def add(self, name: str, source: Path | bytes) -> None:
        """A name that has been added is left as it is."""
        if name in self._names:
            return
        self._names.add(name)
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        self._write(header(name, size))
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as content:
            while block := content.read(MIB):
                self._write(block)
        self._write(padding(size))

    def seal(self) -> None:
        self._write(_seal(self._checksum.hexdigest()))

    @property
    def sha256(self) -> str:
        """Of all that has been written, as sha256sum would print it."""
        return self._checksum.hexdigest()

    def _write(self, data: bytes) -> None:
        self._checksum.update(data)
        self._file.write(data)


class Reader:
    def __init__(self, path: Path, archive: tarfile.TarFile) -> None:
        self.path, self._archive = path, archive
        self._members = {member.name: member for member in archive}
        for member in archive:
            # Nothing is unpacked by its name here, but people unpack bundles with tar too.
            if not (member.isreg() and _PLAIN_PATH.fullmatch(member.name)):
                raise Refused(
                    "bundle.unsafe-path",
                    f"{path} holds {member.name!r}, which is a link or a path that may leave its folder",
                    "Do not use or unpack it: `kiln save` writes no such thing.",
                )

    def under(self, folder: str) -> list[str]:
        return [name for name in self._members if name.startswith(f"{folder}/")]

    def size(self, name: str) -> int:
        if name not in self._members:
            raise damaged(self.path, f"{name} is missing")
        return self._members[name].size

    def open(self, name: str) -> IO[bytes]:
        self.size(name)
        content = self._archive.extractfile(self._members[name])
        assert content is not None  # every member is a regular file
        return content

    def read(self, name: str, limit: int = 16 * MIB) -> bytes:
        if self.size(name) > limit:
            raise damaged(self.path, f"{name} is larger than {limit // MIB} MiB")
        return self.open(name).read()


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """`path` appears only once it is whole."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        writer = Writer(file)
        yield writer
        writer.seal()
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """The whole file is checked before any of it is believed."""
    if not path.is_file():
        raise BadInput("file.unreadable", f"there is no file {path}", "Name a bundle from `kiln save`.")
    with path.open("rb") as file:
        checksum, left = hashlib.sha256(), path.stat().st_size - _SEAL_SIZE
        while left > 0 and (block := file.read(min(MIB, left))):
            checksum.update(block)
            left -= len(block)
        if file.read(_SEAL_SIZE + 1) != _seal(checksum.hexdigest()):
            raise damaged(path, "its checksum does not match, or it is not a bundle from `kiln save`")
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                yield Reader(path, archive)
        except tarfile.TarError as error:
            raise damaged(path, str(error)) from error


def damaged(path: Path, cause: str) -> Refused:
    return Refused("bundle.damaged", f"{path} is damaged: {cause}", "Copy or save it again. Nothing has been tagged.")


def _seal(checksum: str) -> bytes:
    line = f"{checksum}\n".encode()
    return (header(_SEAL, len(line)) + line).ljust(_SEAL_SIZE, b"\0")
