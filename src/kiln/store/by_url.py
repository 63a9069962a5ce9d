"""What a git or URL requirement names, into the store."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.site.urls import local_path
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.model import Stack
from kiln.store import download, git
from kiln.util import home
from kiln.util.errors import Refused, Unavailable
from kiln.util.files import short_hash, write_atomically


def source_of(direct_url: DirectUrl, site: Site, sha256: str | None = None) -> download.Source:
    file = direct_url.file if re.fullmatch(r"\w[\w.+!-]*", direct_url.file) else "archive"
    url = site.redirected(direct_url.url)
    url = site.location(direct_url.written) if url == direct_url.url else f"{url}?{direct_url.query}".removesuffix("?")
    relock = "run `kiln lock -P NAME`, with its name or its path in [files]"
    to_accept = "correct the sha256 that you wrote for it" if direct_url.sha256 else relock
    return download.Source(file, url, sha256 or direct_url.sha256, to_accept=to_accept)


def fetch_file(direct_url: DirectUrl, site: Site, as_file: str, sha256: str | None = None) -> Path:
    """What a URL under [files] or [models] gives."""
    source = replace(source_of(direct_url, site, sha256), file=as_file, label=direct_url.file)
    if (
        site.offline
        and not local_path(source.url)
        and not (source.sha256 and download.is_stored(source.sha256, as_file))
    ):
        message = f"{direct_url} is not in the store, and --offline was given"
        raise Unavailable("offline", message, "Run once without it, or load a bundle saved with --inputs.")
    return download.fetch(source, site)


def request_of(direct_url: DirectUrl) -> str:
    """How a lock's `inputs` name a URL that is no requirement."""
    return " ".join(
        filter(None, [direct_url.url, direct_url.query_hash and f"query {direct_url.query_hash}", direct_url.sha256])
    )


def is_named_by(package: Package, direct_url: DirectUrl) -> bool:
    return str(_as_locked(package)) == str(direct_url) and package.query == direct_url.query_hash


def direct_url_of(package: Package, stack: Stack) -> DirectUrl:
    """With the login that the stack has for it, if the stack names it at all."""
    locked = _as_locked(package)
    at_its_address = [each for each in _named_by(stack) if str(each) == str(locked)]
    return min(at_its_address, key=lambda each: not is_named_by(package, each), default=locked)


def has_other_query(package: Package, stack: Stack, site: Site) -> bool:
    """Whether the stack's URL has come to mean another file than the locked one."""
    direct_url = direct_url_of(package, stack)
    if package.query or not direct_url.query or site.offline:
        return package.query not in (None, direct_url.query_hash) and direct_url in _named_by(stack)
    # A lock from before queries were recorded cannot say, so the URL is asked, once.
    answer = home.folder("cache", "queries") / short_hash(direct_url.url, direct_url.query, package.sha256)
    if not answer.exists():
        write_atomically(answer, download.fetch(source_of(direct_url, site), site).parent.name.encode())
    return answer.read_text() != package.sha256


def fetch(package: Package, stack: Stack, site: Site) -> Path:
    direct_url = direct_url_of(package, stack)
    if not direct_url.is_git:
        return download.fetch(source_of(direct_url, site, package.sha256), site)
    with git.checked_out(direct_url, site, package.commit) as checkout:
        path = checkout.store()
    if path.parent.name != package.sha256:
        message = f"{direct_url} at {package.commit} gives other files than the lock has"
        raise Refused("fetch.hash", message, "Look for a filter in your git configuration that rewrites files.")
    return path


def _as_locked(package: Package) -> DirectUrl:
    return DirectUrl(package.url or "", package.revision, package.subdirectory, None, None)


def _named_by(stack: Stack) -> Iterator[DirectUrl]:
    yield from stack.dependencies.parsed.direct_urls
    for name in stack.dependencies.builds:
        yield from stack.dependencies.inputs_of(name).values()
