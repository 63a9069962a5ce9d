"""osv-scanner, which decides the advisories that apply to each version. It is always run offline."""

import datetime
import os
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from kiln.audit import advisories
from kiln.audit.advisories import Export
from kiln.audit.inventory import Package
from kiln.audit.records import Advisory, Record, spelling
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import home, processes
from kiln.util.errors import Unavailable

_SOME_FOUND = 1
_ANY_TIME = datetime.datetime.fromtimestamp(0, datetime.timezone.utc)
_WENT_ON_WITHOUT = re.compile("is not a valid JSON file|could not load db")


@dataclass(frozen=True)
class Match:
    advisory: Advisory
    score: float | None  # its CVSS score


class _Query(Struct, frozen=True):
    ecosystem: str
    name: str
    version: str


class _Group(Struct):
    ids: list[str]
    max_severity: str = ""


class _Entry(Struct, omit_defaults=True):
    package: _Query
    groups: list[_Group] = []


class _Source(Struct):
    packages: list[_Entry]


class _Document(Struct):
    """The scanner reads packages in the form in which it reports them."""

    results: list[_Source]


def scan(packages: list[Package], exports: list[Export], site: Site) -> dict[Package, list[Match]]:
    every = [each for export in exports for listed in export.advisories.values() for each in listed]
    if not (packages and every):
        return {}
    queries = dict.fromkeys(map(_query, packages))
    answers = {entry.package: entry.groups for entry in _run(list(queries), every, site)}
    if passed_over := [query.name for query in queries if query not in answers]:
        raise _failure(f"it passed over {', '.join(passed_over)}")
    return {
        package: [
            Match(every[int(group.ids[0])], float(group.max_severity) if group.max_severity else None)
            for group in answers[_query(package)]
        ]
        for package in packages
    }


def _query(package: Package) -> _Query:
    return _Query(package.ecosystem, package.name, spelling(package.version, package.ecosystem))


def _run(queries: list[_Query], every: list[Advisory], site: Site) -> list[_Entry]:
    program = tools.program("osv-scanner", site)
    with tempfile.TemporaryDirectory(prefix="audit-", dir=home.folder("partial")) as scratch:
        _write(every, {query.ecosystem for query in queries}, Path(scratch, "osv-scanner"))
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


def _write(every: list[Advisory], ecosystems: set[str], folder: Path) -> None:
    """Each goes by its number alone. Given aliases, the scanner merges all CVEs of a notice under the highest score."""
    for ecosystem in ecosystems:
        path = folder / advisories.file_of(ecosystem)
        path.parent.mkdir(parents=True)
        with zipfile.ZipFile(path, "w") as archive:
            for number, each in enumerate(every):
                if each.entries and each.entries[0].package.ecosystem == ecosystem:
                    scores = [rating for rating in each.record.severity or () if rating.type.startswith("CVSS")]
                    record = Record(str(number), _ANY_TIME, severity=scores, affected=each.entries)
                    archive.writestr(f"{number}.json", msgspec.json.encode(record))


def _failure(cause: str) -> Unavailable:
    return Unavailable("audit.scanner", f"not audited: osv-scanner failed: {cause}", "Copy OSV's export again.")
