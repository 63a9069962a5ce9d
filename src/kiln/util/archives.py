"""Source trees as files, and back."""

import gzip
import lzma
import os
import re
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kiln.util.errors import BadInput
from kiln.util.files import MIB

if sys.version_info >= (3, 12):
    import tarfile
else:
    from backports import tarfile  # Debian 12's Python has no extraction filters

EPOCH = 946_684_800  # the time of every file that must be the same in each build
_MOST_MEMBERS, _MOST_GROWTH, _LEAST_ROOM = 100_000, 100, 1024 * MIB


def pack(folder: Path, archive: Path, top: str, keep: Callable[[Path], bool] = lambda path: True) -> None:
    """A tar that depends on nothing but the files' names, contents and whether they may be run."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", EPOCH
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member if keep(Path(member.name).relative_to(top)) else None

    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(folder, top, filter=plain)


def unpack(archive: Path, folder: Path) -> Path:
    """Returns the one folder that holds them all, if there is one."""
    with _reading(archive.name):
        if _is_zip(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)  # zipfile keeps every member inside the folder
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter=_as_data)
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def unpack_whole(archive: Path, folder: Path, label: str) -> dict[str, Path]:
    """For an archive whose every member is wanted."""
    with _reading(label):
        if _is_zip(archive):
            with zipfile.ZipFile(archive) as zipped:
                _require_contained(((each.filename, each.file_size) for each in zipped.infolist()), archive, label)
                for each in zipped.infolist():
                    os.chmod(
                        zipped.extract(each, folder),
                        0o755 if each.is_dir() or each.external_attr >> 16 & 0o100 else 0o644,
                    )
        else:
            with tarfile.open(archive) as tar:
                _require_contained(((each.name, each.size) for each in tar), archive, label)
                tar.extractall(folder, filter=lambda member, to: _readable(tarfile.data_filter(member, to)))
    return contents(folder)


def contents(folder: Path) -> dict[str, Path]:
    """Its files and empty folders. A link is followed, once."""
    found = {}
    for path in sorted(folder.rglob("*")):
        real = path.resolve()
        for each in (real, *(sorted(real.rglob("*")) if path.is_symlink() else ())):
            if each.is_file() or (each.is_dir() and not os.listdir(each)):
                found[str(path.relative_to(folder) / each.relative_to(real))] = each.resolve()
    return found


def _readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mode=0o755 if member.isdir() or (member.mode or 0) & 0o100 else 0o644)


def _require_contained(members: Iterable[tuple[str, int]], archive: Path, label: str) -> None:
    """By its headers, before anything is written."""
    room = max(_LEAST_ROOM, _MOST_GROWTH * archive.stat().st_size)
    for count, (name, size) in enumerate(members, 1):
        if name.startswith("/") or ".." in re.split(r"[/\\]", name):
            raise BadInput("archive.unsafe", f"{label} holds {name!r}, which leaves its folder", "Do not use it.")
        if (room := room - size) < 0 or count > _MOST_MEMBERS:
            limit = f"{_MOST_MEMBERS} files, and 1 GiB or {_MOST_GROWTH} times its own size"
            fix = "Unpack it yourself, and name the folder."
            raise BadInput("archive.too-large", f"{label} unpacks to more than the limit of {limit}", fix)


def require_whole(archive: Path) -> None:
    with _reading(archive.name):
        if not _is_zip(archive):
            with tarfile.open(archive) as tar:
                tar.getmembers()


def _is_zip(archive: Path) -> bool:
    return zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive)  # a tar may end in a zip


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        message = f"{label} is not a usable archive: {' '.join(str(error).split())[:200]}"
        raise BadInput("project.invalid", message, "Rebuild it, or take another release.") from error


def _as_data(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """A device, or a link to the host's files, is passed over: sdists and containers have such."""
    try:
        return tarfile.data_filter(member, folder).replace(mtime=time.time())
    except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError, tarfile.SpecialFileError):
        return None
