"""What a git or URL requirement names, into the store."""

import re
from collections.abc import Iterator
from pathlib import Path

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.stack.remotes import Remote
from kiln.store import download, git
from kiln.util.errors import Refused


def source_of(remote: Remote, site: Site, sha256: str | None = None) -> download.Source:
    file = remote.file if re.fullmatch(r"\w[\w.+!-]*", remote.file) else "archive"
    url = site.redirected(remote.url)
    return download.Source(file, site.location(remote.written) if url == remote.url else url, sha256 or remote.sha256)


def remote_of(package: Package, stack: Stack) -> Remote:
    """With the login that the stack has for it, if the stack names it at all."""
    locked = Remote(package.url or "", package.revision, package.subdirectory, None, None)
    return next((each for each in _named_by(stack) if str(each) == str(locked)), locked)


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


def _named_by(stack: Stack) -> Iterator[Remote]:
    yield from stack.dependencies.parsed.remotes
    for name in stack.dependencies.builds:
        yield from stack.dependencies.inputs_of(name).values()
