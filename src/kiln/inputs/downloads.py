"""Entries of [files] that are given by URL."""

import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from kiln.engine.session import Session
from kiln.formats.lockfile import Download, Target
from kiln.inputs.job import Job, Request, differing
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import by_url, layout
from kiln.util import archives, home
from kiln.util.files import Files


def request(stack: Stack) -> Request:
    return {"downloads": sorted(_request_of(stack, path) for path in stack.service.downloads)}


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return differing(request(stack), target)


def resolve(job: Job, target: Target) -> Target:
    def locked(path: str) -> Download:
        for earlier in job.kept_from(path, "downloads", _request_of(job.stack, path)):
            return next(each for each in earlier.downloads if each.path == path)
        direct_url = job.stack.service.downloads[path].direct_url
        found = Download(
            path, direct_url.url, by_url.fetch_file(direct_url, job.session.site, Download.file).parent.name
        )
        _contents(job.stack, found)  # a bad archive is refused before it is locked
        return found

    return replace(target, downloads=list(map(locked, job.stack.service.downloads)))


def fetch(stack: Stack, target: Target, session: Session) -> None:
    for each in target.downloads:
        by_url.fetch_file(stack.service.downloads[each.path].direct_url, session.site, each.file, each.sha256)


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    locked = {each.path: each for each in target.downloads}
    return {
        f"downloads/{number}/entry/{name}".rstrip("/"): source
        for number, path in enumerate(stack.service.downloads)
        for name, source in _contents(stack, locked[path]).items()
    }


def _request_of(stack: Stack, path: str) -> str:
    return f"{path} from {by_url.request_of(stack.service.downloads[path].direct_url)}"


def _contents(stack: Stack, locked: Download) -> dict[str, Path]:
    """By their names under its path. What is made of the file lies beside it in the store, for as long as it does."""
    asked, stored = stack.service.downloads[locked.path], layout.path_of(locked.sha256, locked.file)
    if not (asked.unpack or asked.executable):
        return {"": stored}
    made = stored.with_name("unpacked" if asked.unpack else "executable")
    with home.mutex(f"unpack-{locked.sha256[:16]}"), tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
        if not made.exists():
            if asked.unpack:
                archives.unpack_whole(stored, Path(scratch, made.name), locked.url)
            else:
                Path(shutil.copy2(stored, Path(scratch, made.name))).chmod(0o755)
            Path(scratch, made.name).rename(made)
    return archives.contents(made) if asked.unpack else {"": made}
