"""Locked debs, into the store."""

from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

from kiln.formats.lockfile import Deb
from kiln.site import apt
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.store import download
from kiln.util import home, progress
from kiln.util.errors import Unavailable
from kiln.util.files import write_atomically
from kiln.util.parallel import in_parallel

# A file of the base image, which may hold an archive of its own.
ReadInBase = Callable[[str], bytes | None]


class Dropped(Unavailable):
    def __init__(self, debs: list[Deb]) -> None:
        self.debs = debs
        listing = "".join(f"\n  {deb.file} ({deb.archive})" for deb in debs)
        upgrade = " ".join(f"--upgrade-package {deb.name}" for deb in debs)
        fix = f"Run `kiln lock STACK {upgrade}`. Or name a mirror that keeps old files under [apt], or load a bundle."
        super().__init__("apt.dropped", f"their archive no longer has these locked files:{listing}", fix)


def fetch(debs: Iterable[Deb], site: Site, read_in_base: ReadInBase = lambda path: None) -> None:
    needed = [deb for deb in debs if not download.is_stored(deb.sha256, deb.file)]
    if needed:
        with progress.step(f"fetch {len(needed)} debs"):
            found = in_parallel(lambda deb: _fetch(deb, site, read_in_base), needed)
        if dropped := [deb for deb, path in zip(needed, found, strict=True) if path is None]:
            raise Dropped(dropped)


def _fetch(deb: Deb, site: Site, read_in_base: ReadInBase) -> Path | None:
    if deb.archive.startswith("file:"):
        if (data := read_in_base(f"/{deb.archive.removeprefix('file:').lstrip('/')}/{deb.path}")) is None:
            return None
        write_atomically(copy := home.folder("partial") / f"{deb.sha256}.deb", data)
        try:
            return download.fetch(download.Source(deb.file, copy.as_uri(), deb.sha256), site)
        finally:
            copy.unlink()
    url = f"{apt.at_site(site, deb.archive)}/{quote(deb.path)}"
    if site.offline and not local_path(url):
        message = f"{deb.file} is not in the store, and --offline was given"
        raise Unavailable("offline", message, "Build once without it, or load a bundle saved with --inputs.")
    try:
        return download.fetch(download.Source(deb.file, url, deb.sha256), site)
    except download.Absent:
        return None
