"""Locking what is not a wheel on an index: git and URL requirements, sdists, and local projects."""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from kiln.formats.lockfile import BY_URL, Package, source_layer
from kiln.resolver import metadata
from kiln.resolver.finder import PackageFinder, require_hash
from kiln.resolver.metadata import Metadata
from kiln.resolver.wheel_tags import version_of
from kiln.stack.direct_urls import DirectUrl
from kiln.store import by_url, download, git, wheels
from kiln.store.indexes import WHEEL_FOLDERS, sdist_of
from kiln.util import archives, home, lfs
from kiln.util.digests import sha256_of
from kiln.util.errors import Refused

# Builds a source on the image's torch, given its build requirements, and returns the wheel's METADATA.
BuildInImage = Callable[[Package, list[str]], bytes]


class SourceReader:
    def __init__(self, finder: PackageFinder, build_in_image: BuildInImage) -> None:
        self._finder, self._stack, self._site = finder, finder.stack, finder.site
        self._kept = [each for each in finder.kept if each.url]
        self._build_in_image = build_in_image

    def of_direct_url(self, direct_url: DirectUrl) -> tuple[Package, Metadata]:
        package = self._kept_for(direct_url)
        if package is None and direct_url.is_git:
            with git.checked_out(direct_url, self._site) as checkout:
                package = _entry(direct_url, checkout.store(), checkout.commit, checkout.last_release())
                found = metadata.remembered(self._key(package), partial(self._read_tree, checkout.folder, package))
        else:
            found = self.of_package(package := package or self._fetched(direct_url))
        if direct_url.name not in (None, found.name):
            message = f"{direct_url} holds {found.name}, not {direct_url.name}"
            raise Refused("source.name", message, "Correct the name before the @.")
        if package.is_wheel and not self._finder.interpreter.accepts(package.file):
            message = f"{package.file} is not for {self._finder.interpreter}"
            raise Refused("lock.no-wheel", message, "Name another file.")
        if found.built and package.commit and package.version != found.version:
            package = replace(package, tag_version=package.tag_version or package.version)
        package = replace(package, name=found.name, version=found.version)
        require_hash(self._stack, package)
        return package, found

    def of_sdist(self, name: str, allowed: SpecifierSet) -> tuple[Package, Metadata]:
        """Its build may add to the version in the file's name, as in 1.0+cpu."""
        found = self.of_package(package := self._finder.sdist(name, allowed))
        return replace(package, version=found.version), found

    def of_package(self, package: Package) -> Metadata:
        return metadata.remembered(self._key(package), partial(self._read_package, package))

    def of_project(self, project: Path) -> Metadata:
        if project.is_file():
            return self.of_package(self._stored(project, project.name))

        def in_image(build_requires: list[str]) -> bytes:
            with (
                metadata.scratch_copy(self._stack, project) as copy,
                tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch,
            ):
                archives.pack(copy, packed := Path(scratch, git.FILE), "source", lambda path: path.name != ".git")
                return self._build_in_image(self._stored(packed, git.FILE, project.name), build_requires)

        return metadata.of_project(self._stack, project, self._site, in_image)

    def inputs_of(self, name: str) -> list[Package]:
        found = []
        for folder, direct_url in self._stack.dependencies.inputs_of(name).items():
            if (package := self._kept_for(direct_url)) is None:
                package = self._fetched(direct_url)
                archives.require_whole(self._finder.path_of(package))
            found.append(replace(package, name=folder, layer=source_layer(name)))
        self._kept += found
        return found

    def _kept_for(self, direct_url: DirectUrl) -> Package | None:
        same = (each for each in self._kept if by_url.is_named_by(each, direct_url))
        return next((each for each in same if direct_url.sha256 in (None, each.sha256)), None)

    def _fetched(self, direct_url: DirectUrl) -> Package:
        if not direct_url.is_git:
            return _entry(direct_url, download.fetch(by_url.source_of(direct_url, self._site), self._site))
        with git.checked_out(direct_url, self._site) as checkout:
            return _entry(direct_url, checkout.store(), checkout.commit)

    def _stored(self, path: Path, file: str, name: str = "") -> Package:
        stored = download.fetch(download.Source(file, path.as_uri(), sha256_of(path)), self._site)
        plain = sdist_of(file)[0] or canonicalize_name(re.sub(r"\W", "-", name or "source"))
        return Package(plain, sdist_of(file)[1] or "0", file, stored.parent.name, WHEEL_FOLDERS)

    def _key(self, package: Package) -> list[str]:
        """A backend may answer by what it finds around it."""
        stack, build = self._stack, self._stack.dependencies.builds.get(package.name)
        image = [stack.base.python, stack.platform.name, stack.chip, repr(stack.dependencies.pins)]
        return [package.sha256, package.subdirectory or "", repr(build), *image]

    def _read_package(self, package: Package) -> Metadata:
        if package.commit and not self._site.offline:  # with its history, from which a version may be computed
            with git.checked_out(by_url.direct_url_of(package, self._stack), self._site, package.commit) as checkout:
                return self._read_tree(checkout.folder, package)
        path = self._finder.path_of(package)
        if package.is_wheel:
            found = metadata.parse(wheels.metadata_of(path))
            return Metadata(canonicalize_name(found.name), str(version_of(package.file)), found.requires)
        with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
            tree = archives.unpack(path, Path(scratch))
            if package.url:  # a forge's archive of a repository
                lfs.require_none_in_source(tree / (package.subdirectory or ""), package.url)
            return self._read_tree(tree, package)

    def _read_tree(self, tree: Path, package: Package) -> Metadata:
        label = str(by_url.direct_url_of(package, self._stack)) if package.url else package.file
        env = self._stack.dependencies.build_of(package.name).env
        in_image = partial(self._build_in_image, package)
        return metadata.of_tree(tree / (package.subdirectory or ""), label, self._site, env, in_image)


def _entry(direct_url: DirectUrl, path: Path, commit: str | None = None, version: str = "0") -> Package:
    """Its name and version are provisional until its metadata has been read."""
    guess = sdist_of(direct_url.file)[0] or re.sub(r"\W", "-", direct_url.file.removesuffix(".git"), flags=re.ASCII)
    return Package(
        name=direct_url.name or canonicalize_name(guess or "source"),
        version=version,
        file=path.name,
        sha256=path.parent.name,
        index=BY_URL,
        url=direct_url.url,
        revision=direct_url.revision,
        commit=commit,
        query=direct_url.query_hash,
        subdirectory=direct_url.subdirectory,
    )
