"""Source trees as files, and back."""

import gzip
import lzma
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kiln.util.errors import BadInput

if sys.version_info >= (3, 12):
    import tarfile
else:
    from backports import tarfile  # Debian 12's Python has no extraction filters

EPOCH = 946_684_800  # the time of every file that must be the same in each build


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
    with _reading(archive):
        if _is_zip(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)  # zipfile keeps every member inside the folder
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter=_as_data)
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def require_whole(archive: Path) -> None:
    with _reading(archive):
        if not _is_zip(archive):
            with tarfile.open(archive) as tar:
                tar.getmembers()


def _is_zip(archive: Path) -> bool:
    return zipfile.is_zipfile(archive) and not tarfile.is_tarfile(archive)  # a tar may end in a zip


@contextmanager
def _reading(archive: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError) as error:
        message = f"{archive.name} is not a usable archive: {' '.join(str(error).split())[:200]}"
        raise BadInput("project.invalid", message, "Rebuild it, or take another release.") from error


def _as_data(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """A device, or a link to the host's files, is passed over: sdists and containers have such."""
    try:
        return tarfile.data_filter(member, folder).replace(mtime=time.time())
    except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError, tarfile.SpecialFileError):
        return None
