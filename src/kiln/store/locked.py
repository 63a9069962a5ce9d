"""Bringing a lock's packages into the store, in two steps: find them all, then download."""

from collections.abc import Iterable
from pathlib import Path

from kiln.formats.lockfile import CONDA_FORGE, Package
from kiln.site.urls import local_path
from kiln.store import by_url, download
from kiln.store.download import Source
from kiln.store.indexes import Indexes
from kiln.util import progress
from kiln.util.errors import Unavailable
from kiln.util.files import sha256_file
from kiln.util.parallel import in_parallel


def fetch(packages: Iterable[Package], indexes: Indexes) -> None:
    if needed := _locate(packages, indexes):
        with progress.step(f"fetch {len(needed)} packages"):
            in_parallel(lambda each: _fetch(each, indexes), needed)


def _locate(packages: Iterable[Package], indexes: Indexes) -> list[Source | Package]:
    """A source for each wheel that the store lacks. Fails before anything is downloaded if one has none."""
    unique = list({package.sha256: package for package in packages}.values())
    stored = in_parallel(lambda package: download.is_stored(package.sha256, package.file), unique)
    needed = [package for package, present in zip(unique, stored, strict=True) if not present]
    found = in_parallel(lambda package: _source_of(package, indexes), needed)
    missing = [package for package, source in zip(needed, found, strict=True) if source is None]
    if missing:
        where = "the store and local folders lack" if indexes.site.offline else "no source offers"
        listing = "".join(f"\n  {package.file} (index `{package.index}`)" for package in missing)
        raise Unavailable(
            "fetch.missing",
            f"{where} these locked files:{listing}",
            f"Put them in a folder listed under `wheels` in {indexes.site.file_name}, "
            "or map their index to a mirror that has them.",
        )
    return [source for source in found if source]


def _fetch(needed: Source | Package, indexes: Indexes) -> Path:
    if isinstance(needed, Source):
        return download.fetch(needed, indexes.site)
    if needed.url:
        return by_url.fetch(needed, indexes.stack, indexes.site)
    url = f"{indexes.conda_channel}/{needed.index.removeprefix(f'{CONDA_FORGE}/')}/{needed.file}"
    return download.fetch(Source(needed.file, url, needed.sha256), indexes.site)


def _source_of(package: Package, indexes: Indexes) -> Source | Package | None:
    """The package itself, where no index has to be asked for its URL."""
    if package.index.startswith(f"{CONDA_FORGE}/") or package.commit:
        return package
    namesake = None
    for source in indexes.of_locked_file(package.name, package.file, package.sha256, package.index):
        # A folder may hold another index's file of the same name; it is refused only if nothing else serves.
        local = local_path(source.url)
        if local is None or (local.is_file() and sha256_file(local) == package.sha256):
            return source
        if local.is_file():
            namesake = source
    return package if package.url else namesake
