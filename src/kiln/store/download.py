"""Bringing one file into the store: resumed where it broke off, and kept only if its hash is right."""

import datetime
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

import requests

from kiln.site import http
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.store import layout
from kiln.util import home, progress
from kiln.util.archives import EPOCH
from kiln.util.errors import Refused, Unavailable
from kiln.util.files import human_size, sha256_file, short_hash

_FRUITLESS_ATTEMPTS = 4
_BLOCK = 64 * 1024


@dataclass(frozen=True)
class Source:
    """One place that offers one file."""

    file: str
    url: str
    sha256: str | None = None
    requires_python: str | None = None
    yanked: bool = False
    uploaded: datetime.datetime | None = None
    token: str | None = field(default=None, repr=False)  # requests drops it on a redirect to another host
    label: str = ""  # what progress calls it, where `file` says nothing
    to_accept: str = "run `kiln lock --upgrade`"  # how a user takes other bytes than `sha256`


class Absent(Unavailable):
    """The source answers, and has no such file."""


def mark_verified(path: Path, sha256: str) -> None:
    """Mark a file whose hash has been checked. A write takes the mark off, so gigabytes need not be read each time."""
    path.chmod(0o644)
    os.utime(path, (_verified_mtime(sha256), _verified_mtime(sha256)))


def _verified_mtime(sha256: str) -> int:
    """A time that follows the contents: BuildKit takes two files of one name, size and time for the same."""
    return EPOCH + int(sha256[:7], 16)


def keep(partial: Path, file: str, sha256: str | None = None) -> Path:
    """Move a whole file into the store."""
    path = layout.path_of(sha256 or sha256_file(partial), file)
    path.parent.mkdir(parents=True, exist_ok=True)
    mark_verified(partial, path.parent.name)
    return partial.replace(path)


def is_stored(sha256: str, file: str) -> bool:
    """Whether the store holds the file intact. A damaged copy is dropped, to be fetched again."""
    path = layout.path_of(sha256, file)
    if not path.exists():
        return False
    if path.stat().st_mtime == _verified_mtime(sha256):
        return True
    if sha256_file(path) == sha256:
        mark_verified(path, sha256)
        return True
    progress.warn("store.damaged", f"{file} is damaged in the store; fetching it again")
    path.unlink(missing_ok=True)
    return False


def fetch(source: Source, site: Site) -> Path:
    """The file's path in the store, whose folder is named for its hash."""
    key = source.sha256 or short_hash(source.url)
    with home.mutex(f"fetch-{key}"):
        if source.sha256 and is_stored(source.sha256, source.file):
            return layout.path_of(source.sha256, source.file)
        partial = home.folder("partial") / key
        if not source.sha256:
            partial.unlink(missing_ok=True)  # nothing could show that an earlier part belongs to this file
        resumed = partial.exists()
        actual = _receive(source, partial, site)
        if resumed and actual != source.sha256:
            partial.unlink()
            actual = _receive(source, partial, site)
        if source.sha256 not in (None, actual):
            partial.unlink()
            raise Refused(
                "fetch.hash",
                f"{source.url} has sha256 {actual}, and {source.sha256} was expected",
                f"That source serves other bytes. Use another; if the change is meant, {source.to_accept}.",
            )
        return keep(partial, source.file, actual)


def _receive(source: Source, partial: Path, site: Site) -> str:
    if local := local_path(source.url):
        if not local.is_file():
            raise Absent("fetch.failed", f"there is no file {local}", "Put it there, or name another source.")
        shutil.copyfile(local, partial)
    else:
        _download(source, partial, site)
    return sha256_file(partial)


def _download(source: Source, partial: Path, site: Site) -> None:
    partial.touch()
    furthest, fruitless = partial.stat().st_size, 0
    while True:
        try:
            return _continue(source, partial, site)
        except requests.RequestException as error:
            size = partial.stat().st_size
            fruitless = 0 if size > furthest else fruitless + 1
            furthest = max(size, furthest)
            if error.response is not None or fruitless >= _FRUITLESS_ATTEMPTS:
                is_absent = error.response is not None and error.response.status_code in (404, 410)
                raise (Absent if is_absent else Unavailable)(
                    "fetch.failed",
                    f"cannot download {source.url}: {http.explain(error)}",
                    f"Run again to resume, or name a mirror in {site.file_name}.",
                ) from error
            progress.say(f"  {source.label or source.file} broke off at {human_size(size)}; resuming")
            time.sleep(0.3 * fruitless)


def _continue(source: Source, partial: Path, site: Site) -> None:
    done = partial.stat().st_size
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={done}-"} if done else {})}
    headers |= {"Authorization": f"Bearer {source.token}"} if source.token else {}
    with site.session.get(source.url, headers=headers, stream=True) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # nothing is left to send; the hash decides
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            done = 0
        total = done + int(response.headers.get("Content-Length", 0))
        with (
            partial.open("ab" if done else "wb") as file,
            progress.transfer(source.label or source.file, total or None) as report,
        ):
            for block in response.iter_content(_BLOCK):
                done += file.write(block)
                report(done)
    if progress.verbose:
        progress.say(f"  fetched {source.label or source.file} ({human_size(done)})")
