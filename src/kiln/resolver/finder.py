"""Which file stands for a release: one that was locked before, one in the stack's folders, or an index's."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kiln.formats.lockfile import Package
from kiln.resolver import pins
from kiln.resolver.wheel_tags import Interpreter, version_of
from kiln.stack.model import Stack
from kiln.stack.schema import PUBLIC
from kiln.store import download, layout, locked
from kiln.store.download import Source
from kiln.store.indexes import WHEEL_FOLDERS, Indexes, project_of, sdist_of
from kiln.util.errors import Refused, Unavailable


class PackageFinder:
    def __init__(
        self, indexes: Indexes, interpreter: Interpreter, kept: Iterable[Package], versions: Mapping[str, str]
    ) -> None:
        self.preferred_versions = versions
        self.indexes, self.stack, self.site, self.interpreter = indexes, indexes.stack, indexes.site, interpreter
        self.kept = [package for package in kept if not package.is_wheel or interpreter.accepts(package.file)]

    def path_of(self, package: Package) -> Path:
        """In the store, to which it is fetched if need be."""
        locked.fetch([package], self.indexes)
        return layout.path_of(package.sha256, package.file)

    def pin(self, name: str, version: str) -> Package:
        for package in self.kept:
            same_source = package.index in (self.stack.dependencies.index_of(name), WHEEL_FOLDERS)
            if package.name == name and same_source and SpecifierSet(f"=={version}").contains(package.version, True):
                self.path_of(package)
                return package
        return self.fetched(*pins.locate(name, version, self.interpreter, self.indexes))

    def in_folders(self, name: str, allowed: SpecifierSet) -> Package | None:
        source = self.interpreter.best(self.indexes.in_stack_folders(name), allowed)
        return self._checked(self.fetched(source, WHEEL_FOLDERS)) if source else None

    def wheel(self, name: str, version: str) -> Package:
        if own := self.in_folders(name, SpecifierSet(f"=={version}")):
            return own
        allowed = self.stack.dependencies.hashes_of(name, version)
        for package in self.kept:
            same = (package.name, package.index) == (name, PUBLIC) and Version(package.version) == Version(version)
            if same and package.is_wheel and package.sha256 in (allowed or [package.sha256]):
                return package
        source = self._best_public_wheel(name, version, allowed) or self._best_public_wheel(name, version, frozenset())
        if source is None:
            raise Refused(
                "lock.no-wheel", f"{name} {version} has no wheel for {self.interpreter}", "Require another version."
            )
        return self._checked(
            Package(name, version, source.file, source.sha256, PUBLIC)
            if source.sha256
            else self.fetched(source, PUBLIC)
        )

    def sdists(self, name: str) -> dict[str, Source]:
        """By version, for the releases that have no wheel to use."""
        wheels = [each for offers in self.indexes.on_index(PUBLIC, name) for each in offers]
        built = {version_of(each.file) for each in wheels if self.interpreter.accepts(each.file)}
        return {version: each for version, each in self._all_sdists(name).items() if Version(version) not in built}

    def sdist(self, name: str, allowed: SpecifierSet) -> Package:
        """Whether or not that release has a wheel."""
        for package in self.kept:
            is_sdist = (package.name, package.index) == (name, PUBLIC) and not package.is_wheel
            if is_sdist and allowed.contains(package.version, prereleases=True):
                return self._checked(package)
        offered = self._all_sdists(name)
        if newest := max(allowed.filter(offered), key=Version, default=None):
            return self._checked(self.fetched(offered[newest], PUBLIC))
        if self.site.offline:
            message = f"no local folder has an sdist of {name}{allowed}, and --offline was given"
            raise Unavailable("fetch.missing", message, "Run once without it.")
        fix = "Require a release that has one, or take the name out of --no-binary."
        raise Refused("lock.no-sdist", f"the `public` index has no sdist of {name}{allowed}", fix)

    def _all_sdists(self, name: str) -> dict[str, Source]:
        """The first index to offer a release wins."""
        found = [each for offers in self.indexes.on_index(PUBLIC, name, sdists=True) for each in offers]
        usable = [each for each in found if not each.yanked and self.interpreter.runs(each)]
        return {sdist_of(each.file)[1]: each for each in reversed(usable)}

    def fetched(self, source: Source, index: str) -> Package:
        path = download.fetch(source, self.site)
        name, version = (
            (wheel, str(version_of(source.file))) if (wheel := project_of(source.file)) else sdist_of(source.file)
        )
        return Package(name or "", version, source.file, path.parent.name, index)

    def _checked(self, package: Package) -> Package:
        require_hash(self.stack, package)
        return package

    def _best_public_wheel(self, name: str, version: str, sha256s: frozenset[str]) -> Source | None:
        """A pure wheel may be a fallback that lacks its libraries, so look on for one that is built for the platform.

        As in resolution, one index's offer is compared with the next one's only where pip's settings merge them.
        """
        python, seen, best = self.site.python, list[Source](), None
        for place, offers in enumerate(self.indexes.on_index(PUBLIC, name, version=Version(version))):
            same = [source for source in offers if version_of(source.file) == Version(version)]
            seen += [source for source in same if not sha256s or source.sha256 in (None, *sha256s)]
            best = self.interpreter.best(seen, SpecifierSet(f"=={version}"))
            is_final = same and place >= len(python.find_links) and not python.merge_indexes
            if best and (is_final or not best.file.endswith("-any.whl")):
                break
        return best


def require_hash(stack: Stack, package: Package) -> None:
    if not stack.dependencies.allows_file(package.name, package.version, package.sha256) and not package.commit:
        raise Refused(
            "lock.hash",
            f"{package.file} has sha256 {package.sha256}, which is not among the hashes that your files give for it",
            "If the hashes were made for another platform, add this one's. Otherwise do not trust that source.",
        )
