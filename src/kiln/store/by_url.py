"""What a git or URL requirement names, into the store."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.stack.model import Stack
from kiln.stack.remotes import Remote
from kiln.store import download, git
from kiln.util import home
from kiln.util.errors import Refused, Unavailable
from kiln.util.files import short_hash, write_atomically


def source_of(remote: Remote, site: Site, sha256: str | None = None) -> download.Source:
    file = remote.file if re.fullmatch(r"\w[\w.+!-]*", remote.file) else "archive"
    url = site.redirected(remote.url)
    url = site.location(remote.written) if url == remote.url else f"{url}?{remote.query}".removesuffix("?")
    return download.Source(file, url, sha256 or remote.sha256)


def fetch_file(remote: Remote, site: Site, as_file: str, sha256: str | None = None) -> Path:
    """What a URL under [files] or [models] gives."""
    source = replace(source_of(remote, site, sha256), file=as_file, label=remote.file)
    if (
        site.offline
        and not local_path(source.url)
        and not (source.sha256 and download.is_stored(source.sha256, as_file))
    ):
        message = f"{remote} is not in the store, and --offline was given"
        raise Unavailable("offline", message, "Run once without it, or load a bundle saved with --inputs.")
    return download.fetch(source, site)


def request_of(remote: Remote) -> str:
    """How a lock's `inputs` name a URL that is no requirement."""
    return " ".join(filter(None, [remote.url, remote.query_hash and f"query {remote.query_hash}", remote.sha256]))


def is_named_by(package: Package, remote: Remote) -> bool:
    return str(_as_locked(package)) == str(remote) and package.query == remote.query_hash


def remote_of(package: Package, stack: Stack) -> Remote:
    """With the login that the stack has for it, if the stack names it at all."""
    locked = _as_locked(package)
    at_its_address = [each for each in _named_by(stack) if str(each) == str(locked)]
    return min(at_its_address, key=lambda each: not is_named_by(package, each), default=locked)


def has_other_query(package: Package, stack: Stack, site: Site) -> bool:
    """Whether the stack's URL has come to mean another file than the locked one."""
    remote = remote_of(package, stack)
    if package.query or not remote.query or site.offline:
        return package.query not in (None, remote.query_hash) and remote in _named_by(stack)
    # A lock from before queries were recorded cannot say, so the URL is asked, once.
    answer = home.folder("cache", "queries") / short_hash(remote.url, remote.query, package.sha256)
    if not answer.exists():
        write_atomically(answer, download.fetch(source_of(remote, site), site).parent.name.encode())
    return answer.read_text() != package.sha256


def fetch(package: Package, stack: Stack, site: Site) -> Path:
    remote = remote_of(package, stack)
    if not remote.is_git:
        return download.fetch(source_of(remote, site, package.sha256), site)
    with git.checked_out(remote, site, package.commit) as checkout:
        path = checkout.store()
    if path.parent.name != package.sha256:
        message = f"{remote} at {package.commit} gives other files than the lock has"
        raise Refused("fetch.hash", message, "Look for a filter in your git configuration that rewrites files.")
    return path


def _as_locked(package: Package) -> Remote:
    return Remote(package.url or "", package.revision, package.subdirectory, None, None)


def _named_by(stack: Stack) -> Iterator[Remote]:
    yield from stack.dependencies.parsed.remotes
    for name in stack.dependencies.builds:
        yield from stack.dependencies.inputs_of(name).values()
