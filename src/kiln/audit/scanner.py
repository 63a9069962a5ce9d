"""osv-scanner, which decides the advisories that apply to each version. It is always run offline."""

import os
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from kiln.audit import advisories
from kiln.audit.advisories import Export, Record
from kiln.audit.inventory import Package
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import home, processes
from kiln.util.errors import Unavailable

_SOME_FOUND = 1
_WENT_ON_WITHOUT = re.compile("is not a valid JSON file|could not load db")


@dataclass(frozen=True)
class Match:
    """One vulnerability of a package, with each advisory that describes it."""

    package: Package
    records: list[Record]
    names: list[str]  # their ids and aliases
    score: float | None  # the highest of their CVSS scores


class _Query(Struct, frozen=True):
    ecosystem: str
    name: str
    version: str


class _Group(Struct):
    ids: list[str]
    aliases: list[str]
    max_severity: str = ""


class _Entry(Struct, omit_defaults=True):
    package: _Query
    groups: list[_Group] = []


class _Source(Struct):
    packages: list[_Entry]


class _Document(Struct):
    """The scanner reads packages in the form in which it reports them."""

    results: list[_Source]


def scan(packages: list[Package], exports: list[Export], site: Site) -> list[Match]:
    records = {export.ecosystem: export.records for export in exports}
    if not any(records.values()):
        return []
    queries = dict.fromkeys(map(_query, packages))
    answers = {entry.package: entry.groups for entry in _run(list(queries), exports, site)}
    if passed_over := [query.name for query in queries if query not in answers]:
        raise _failure(f"it passed over {', '.join(passed_over)}")
    return [
        Match(
            package,
            [records[package.ecosystem][each] for each in group.ids],
            group.aliases,
            float(group.max_severity) if group.max_severity else None,
        )
        for package in packages
        for group in answers[_query(package)]
    ]


def _query(package: Package) -> _Query:
    return _Query(package.ecosystem, package.name, package.version)


def _run(queries: list[_Query], exports: list[Export], site: Site) -> list[_Entry]:
    program = tools.program("osv-scanner", site)
    with tempfile.TemporaryDirectory(prefix="audit-", dir=home.folder("partial")) as scratch:
        for export in exports:
            _write(export, Path(scratch, "osv-scanner"))
        Path(scratch, "packages.json").write_bytes(msgspec.json.encode(_Document([_Source([*map(_Entry, queries)])])))
        options = ["--offline", "--format=json", "--all-packages", "--verbosity=warn"]
        result = processes.run(
            [str(program), "scan", "source", *options, "--lockfile=osv-scanner:packages.json"],
            cwd=scratch,
            env={**os.environ, "OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY": scratch},
        )
    if result.returncode not in (0, _SOME_FOUND) or _WENT_ON_WITHOUT.search(result.stderr):
        raise _failure(" ".join(result.stderr.split())[:500] or f"it ended with status {result.returncode}")
    return [entry for source in msgspec.json.decode(result.stdout, type=_Document).results for entry in source.packages]


def _write(export: Export, folder: Path) -> None:
    path = advisories.path_of(folder, export.ecosystem)
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        for number, record in enumerate(export.records.values()):
            archive.writestr(f"{number}.json", msgspec.json.encode(record))


def _failure(cause: str) -> Unavailable:
    return Unavailable("audit.scanner", f"not audited: osv-scanner failed: {cause}", "Copy OSV's export again.")
