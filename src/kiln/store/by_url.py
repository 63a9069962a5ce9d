"""What a git or URL requirement names, into the store."""

import re
from collections.abc import Iterator
from pathlib import Path

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.stack.remotes import Remote
from kiln.store import download, git
from kiln.util import home
from kiln.util.errors import Refused
from kiln.util.files import short_hash, write_atomically


def source_of(remote: Remote, site: Site, sha256: str | None = None) -> download.Source:
    file = remote.file if re.fullmatch(r"\w[\w.+!-]*", remote.file) else "archive"
    url = site.redirected(remote.url)
    url = site.location(remote.written) if url == remote.url else f"{url}?{remote.query}".removesuffix("?")
    return download.Source(file, url, sha256 or remote.sha256)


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
