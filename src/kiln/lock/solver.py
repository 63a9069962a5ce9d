"""uv, which resolves wheels only, made to resolve sources too: each is shown to it as a wheel of metadata alone."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from kiln.formats.lockfile import Package
from kiln.lock import uv
from kiln.lock.catalogue import Catalogue
from kiln.lock.faults import Faults
from kiln.lock.wheel_tags import version_of
from kiln.stack.schema import PUBLIC
from kiln.store import layout, wheels
from kiln.store.download import Source
from kiln.store.indexes import project_of
from kiln.util.errors import Refused, Unavailable

Answer = dict[str, uv.Resolved]

_MOST_FAULTS = 20


class Solver:
    def __init__(self, catalogue: Catalogue, scratch: Path, requires_of: Callable[[Package], list[str]]) -> None:
        self._catalogue, self._scratch, self._requires_of = catalogue, scratch, requires_of
        self._offered = scratch / "sdists"
        self._offered.mkdir()
        self._asked: set[str] = set()
        self._unread: dict[tuple[str, Version], Source | Package] = {
            (each.name, Version(each.version)): each
            for each in catalogue.kept
            if each.index == PUBLIC and not each.is_wheel
        }
        self.sdists: dict[tuple[str, Version], Package] = {}  # those that have been chosen, and so fetched and read
        for name, version in self._unread:
            self.stand_in(name, str(version), folder=self._offered)

    def stand_in(self, name: str, version: str, requires: Iterable[str] = (), folder: Path | None = None) -> str:
        """A requirement that is met by a wheel of metadata alone."""
        file, data = wheels.make(name, version, requires=requires)
        (path := (folder or self._scratch) / file).write_bytes(data)
        return f"{name} @ {path.as_uri()}"

    def solve(self, question: uv.ResolveInput) -> Answer:
        """An sdist stands in with no requirements until it is chosen. Then it is read, and all is solved again."""
        while True:
            attempt = self._ask_uv(question)
            if not isinstance(attempt.outcome, Unavailable) and self._offer_sdists(attempt.passed_over):
                continue
            answer = attempt.answer()
            chosen = {(name, Version(each.version)) for name, each in answer.items() if each.version}
            if not (unread := sorted(chosen & self._unread.keys())):
                return answer
            for name, version in unread:
                given = self._unread.pop((name, version))
                package = given if isinstance(given, Package) else self._catalogue.fetched(given, PUBLIC)
                self.sdists[name, version] = package
                self.stand_in(name, str(version), self._requires_of(package), self._offered)

    def solve_past_faults(self, question: uv.ResolveInput, optional: list[str], faults: Faults) -> Answer:
        """After each refusal, the requirement that it blames is left out, so that the next fault shows too."""
        for _ in range(_MOST_FAULTS):
            try:
                return self.solve(question)
            except Refused as error:
                faults.add(error)
                words = [canonicalize_name(word) for word in re.findall(r"[\w][\w.-]*", str(error).partition(": ")[2])]
                asked = {
                    canonicalize_name(Requirement(line).name) for line in optional if line in question.requirements
                }
                blamed = next((word for word in words if word in asked - self._catalogue.stack.pins.keys()), None)
                if blamed is None or error.rule != "lock.unsatisfiable":
                    break
                left = [
                    line
                    for line in question.requirements
                    if line not in optional or canonicalize_name(Requirement(line).name) != blamed
                ]
                question = replace(question, requirements=left)
        faults.raise_any()
        raise AssertionError("a fault has been added")

    def _ask_uv(self, question: uv.ResolveInput) -> uv.Attempt:
        catalogue = self._catalogue
        folders = [Path(folder) for folder in catalogue.stack.settings.wheels]
        own = [path.name for folder in folders for path in sorted(folder.glob("*.whl"))]
        preferred = {
            name: str(version_of(file))
            for file in own
            if (name := project_of(file)) and catalogue.interpreter.accepts(file)
        }
        preferred |= {package.name: package.version for package in catalogue.kept}
        if catalogue.site.offline:
            stored = (layout.path_of(package.sha256, package.file) for package in catalogue.kept if package.is_wheel)
            folders += [path.parent for path in stored if path.exists()]
        question = replace(question, preferred=preferred, folders=[*folders, self._offered])
        return uv.solve(question, catalogue.interpreter, catalogue.site, self._scratch)

    def _offer_sdists(self, names: set[str]) -> bool:
        """Whether there are new ones to try."""
        # This also names an index that refuses our login, which uv passes over where there is another.
        before = len(self._unread)
        for name in sorted(names - self._asked):
            self._asked.add(name)
            for version, source in self._catalogue.sdists(name).items():
                if (name, Version(version)) not in {*self.sdists, *self._unread}:
                    self._unread[name, Version(version)] = source
                    self.stand_in(name, version, folder=self._offered)
        return len(self._unread) > before
