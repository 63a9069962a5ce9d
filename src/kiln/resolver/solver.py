"""uv, which resolves wheels only, made to resolve sources too: each is shown to it as a wheel of metadata alone."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from kiln.formats.lockfile import Package
from kiln.resolver import uv
from kiln.resolver.error_collector import ErrorCollector
from kiln.resolver.finder import PackageFinder, require_hash
from kiln.resolver.layers import name_in
from kiln.resolver.wheel_tags import version_of
from kiln.stack.schema import PUBLIC
from kiln.store import layout, wheels
from kiln.store.download import Source
from kiln.store.indexes import project_of
from kiln.util.errors import Refused, Unavailable
from kiln.util.parallel import in_parallel

Resolution = dict[str, uv.Resolved]

_MOST_ERRORS = 20


class Solver:
    def __init__(
        self, finder: PackageFinder, scratch: Path, errors: ErrorCollector, requires_of: Callable[[Package], list[str]]
    ) -> None:
        self._finder, self._scratch, self._errors, self._requires_of = finder, scratch, errors, requires_of
        self._offered = scratch / "sdists"
        self._offered.mkdir()
        self._asked: set[str] = set()
        self._shown: dict[str, Path] = {}  # the folder in the store of each locked wheel that uv overlooked
        self._unread: dict[tuple[str, Version], Source | Package] = {
            (each.name, Version(each.version)): each
            for each in finder.kept
            if each.index == PUBLIC and not each.is_wheel
        }
        self._sdists: dict[tuple[str, Version], Package] = {}  # those that have been chosen, and so fetched and read
        for name, version in self._unread:
            self.metadata_stub(name, str(version), folder=self._offered)

    def metadata_stub(self, name: str, version: str, requires: Iterable[str] = (), folder: Path | None = None) -> str:
        """A requirement that is met by a wheel of metadata alone."""
        file, data = wheels.make(name, version, requires=requires)
        (path := (folder or self._scratch) / file).write_bytes(data)
        return f"{name} @ {path.as_uri()}"

    def solve(self, request: uv.ResolveInput) -> Resolution:
        """An sdist stands in with no requirements until it is chosen. Then it is read, and all is solved again."""
        while True:
            attempt = self._ask_uv(request)
            could_ask = not isinstance(attempt.outcome, Unavailable)
            if could_ask and (self._show_kept(attempt.stepped_over) or self._offer_sdists(attempt.passed_over)):
                continue
            answer = attempt.answer()
            chosen = {(name, Version(each.version)) for name, each in answer.items() if each.version}
            if not (unread := sorted(chosen & self._unread.keys())):
                return answer
            for name, version in unread:
                given = self._unread.pop((name, version))
                package = given if isinstance(given, Package) else self._finder.fetched(given, PUBLIC)
                self._sdists[name, version] = package
                self.metadata_stub(name, str(version), self._requires_of(package), self._offered)

    def solve_past_errors(self, request: uv.ResolveInput, optional: list[str]) -> Resolution:
        """After each refusal, the requirement that it blames is left out, so that the next fault shows too."""
        lines = {line: name_in(line) for line in optional if name_in(line) not in self._finder.stack.dependencies.pins}
        for _ in range(_MOST_ERRORS):
            try:
                return self.solve(request)
            except Refused as error:
                self._errors.add(error)
                blamed = _blamed(error, {lines[line] for line in request.requirements if line in lines})
                if blamed is None:
                    break
                left = [line for line in request.requirements if lines.get(line) != blamed]
                request = replace(request, requirements=left)
        raise self._errors.together()

    def files_for(self, answer: Resolution) -> list[Package]:
        """Of the releases that uv chose, and not of those that it was handed."""

        def one(name: str, version: str) -> Package | None:
            with self._errors.noted():
                if sdist := self._sdists.get((name, Version(version))):
                    require_hash(self._finder.stack, sdist)
                return sdist or self._finder.wheel(name, version)
            return None

        chosen = [(name, choice.version) for name, choice in answer.items() if choice.version]
        return list(filter(None, in_parallel(lambda pair: one(*pair), chosen)))

    def _ask_uv(self, request: uv.ResolveInput) -> uv.Attempt:
        finder = self._finder
        folders = [Path(folder) for folder in finder.stack.dependencies.wheels]
        own = [path.name for folder in folders for path in sorted(folder.glob("*.whl"))]
        preferred = dict(finder.preferred_versions) | {
            name: str(version_of(file))
            for file in own
            if (name := project_of(file)) and finder.interpreter.accepts(file)
        }
        preferred |= {each.name: each.version for each in finder.kept if not (each.url and each.owner)}
        if finder.site.offline:
            stored = (layout.path_of(package.sha256, package.file) for package in finder.kept if package.is_wheel)
            folders += [path.parent for path in stored if path.exists()]
        request = replace(request, preferred=preferred, folders=[*folders, *self._shown.values(), self._offered])
        return uv.solve(request, finder.interpreter, finder.site, self._scratch)

    def _show_kept(self, names: set[str]) -> bool:
        """uv seeks a preferred release on the first index that lists it, even with no wheel for this Python."""
        finder, before = self._finder, len(self._shown)
        for each in finder.kept if finder.site.python.merge_indexes and finder.site.python.extras else ():
            if each.name in names - self._shown.keys() and each.index == PUBLIC and each.is_wheel:
                with suppress(Unavailable):  # it is gone, so another release is wanted
                    self._shown[each.name] = finder.path_of(each).parent
        return len(self._shown) > before

    def _offer_sdists(self, names: set[str]) -> bool:
        """Whether there are new ones to try."""
        # This also names an index that refuses our login, which uv passes over where there is another.
        before = len(self._unread)
        for name in sorted(names - self._asked):
            self._asked.add(name)
            for version, source in self._finder.sdists(name).items():
                if (name, Version(version)) not in {*self._sdists, *self._unread}:
                    self._unread[name, Version(version)] = source
                    self.metadata_stub(name, version, folder=self._offered)
        return len(self._unread) > before


def _blamed(error: Refused, asked: set[str]) -> str | None:
    """The first of these that uv's explanation names."""
    words = map(canonicalize_name, re.findall(r"\w[\w.-]*", str(error).partition(": ")[2]))
    return next((word for word in words if word in asked), None) if error.rule == "lock.unsatisfiable" else None
