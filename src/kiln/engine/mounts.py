"""Where builds mount things. An engine that has to make a mount point leaves today's date in the layer."""

import io
import tarfile

from kiln.util.archives import EPOCH

# Every OS stage has these, so a new name rebuilds them all. `kit` is for the self-test's payload.
NAMES = ("debs", "dpkg", "files", "installer", "kit", "ops", "os", "patches", "project", "service", "wheels")
_FOLDERS = ("dev", "etc", "mnt", "mnt/kiln", *(f"mnt/kiln/{name}" for name in NAMES), "proc", "run", "sys")
_FILES = ("etc/hostname", "etc/hosts", "etc/resolv.conf")  # which every container has from its engine


def add_to(archive: tarfile.TarFile) -> None:
    for name in (*_FOLDERS, *_FILES):
        entry = tarfile.TarInfo(name)
        entry.mtime = EPOCH
        if name in _FOLDERS:
            entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(entry)


def as_tar() -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        add_to(archive)
    return buffer.getvalue()
