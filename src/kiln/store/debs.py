"""Locked debs, into the store. One that its archive has dropped comes from the distribution's snapshots."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import requests

from kiln.formats.lockfile import Deb
from kiln.site import apt, http
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.store import download
from kiln.util import home, progress
from kiln.util.errors import Unavailable
from kiln.util.files import write_atomically
from kiln.util.parallel import in_parallel

# A file of the base image, which may hold an archive of its own.
ReadInBase = Callable[[str], bytes | None]
_DEBIAN = ("debian", "debian-security")


class Dropped(Unavailable):
    def __init__(self, causes: list[tuple[Deb, str]]) -> None:
        self.debs = [deb for deb, _ in causes]
        listing = "".join(f"\n  {deb.file} ({deb.archive}): {cause}" for deb, cause in causes)
        upgrade = " ".join(f"--upgrade-package {deb.name}" for deb in self.debs)
        fix = f"Run `kiln lock STACK {upgrade}`. Or name a mirror that keeps old files under [apt], or load a bundle."
        super().__init__("apt.dropped", f"their archive no longer has these locked files:{listing}", fix)


def fetch(debs: Iterable[Deb], site: Site, read_in_base: ReadInBase = lambda path: None, date: str = "") -> None:
    """`date` is the lock's."""

    def why_not(deb: Deb) -> str | None:
        return None if _from_archive(deb, site, read_in_base) else _from_snapshots(deb, site, date)

    if needed := [deb for deb in debs if not download.is_stored(deb.sha256, deb.file)]:
        with progress.step(f"fetch {len(needed)} debs"):
            causes = in_parallel(why_not, needed)
        if dropped := [(deb, cause) for deb, cause in zip(needed, causes, strict=True) if cause]:
            raise Dropped(dropped)


def _from_archive(deb: Deb, site: Site, read_in_base: ReadInBase) -> Path | None:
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
    with suppress(download.Absent):
        return download.fetch(download.Source(deb.file, url, deb.sha256), site)
    return None


def _from_snapshots(deb: Deb, site: Site, date: str) -> str | None:
    """Returns the cause if it failed. The lock's hash makes any source safe."""
    if apt.name_of(deb.archive) in _DEBIAN and not apt.archive(site, "debian-snapshot"):
        return f"to fetch it from Debian's snapshot service, set `debian-snapshot` under [apt] in {site.file_name}"
    cause = "no snapshot service has it"
    try:
        for url in _snapshot_urls(deb, site, date):
            try:
                download.fetch(download.Source(deb.file, url, deb.sha256), site)
            except Unavailable as error:
                cause = cause if isinstance(error, download.Absent) else str(error)
            else:
                progress.say(f"  {deb.file} has left its archive, and came from a snapshot")
                return None
    except requests.RequestException as error:
        return f"cannot ask the snapshot service: {http.explain(error)}"
    return cause


def _snapshot_urls(deb: Deb, site: Site, date: str) -> Iterator[str]:
    """At the lock's date, and then by name: a lock keeps its debs when its date moves on with a wheel."""
    archive, dated = apt.name_of(deb.archive), f"{date.replace('-', '')}T235959Z/{quote(deb.path)}"
    if archive in ("ubuntu", "ubuntu-ports"):  # one snapshot has every architecture
        if date:
            yield f"{apt.archive(site, 'ubuntu-snapshot')}/ubuntu/{dated}"
        yield f"{apt.archive(site, 'launchpad')}/ubuntu/+archive/primary/+files/{quote(deb.file)}"
    elif archive in _DEBIAN and (service := apt.archive(site, "debian-snapshot")):
        if date:
            yield f"{service}/archive/{archive}/{dated}"
        if local_path(service) or site.offline:
            return
        response = site.session.get(f"{service}/mr/binary/{deb.name}/{quote(deb.version)}/binfiles?fileinfo=1")
        if response.status_code != requests.codes.not_found:
            response.raise_for_status()
            for sha1, copies in response.json().get("fileinfo", {}).items():
                if any(copy["name"] == deb.file for copy in copies):
                    yield f"{service}/file/{sha1}"
