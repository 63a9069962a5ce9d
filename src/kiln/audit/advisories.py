"""OSV's export for one ecosystem: whether it is whole and recent, and its records on the packages at hand.

The scanner says neither of the first two. It passes over a record that it cannot read, and calls the rest clean.
"""

from __future__ import annotations

import datetime
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from kiln.audit.inventory import PYPI


class Name(Struct):
    ecosystem: str = ""
    name: str = ""


class Range(Struct):
    type: str
    events: list[dict[str, str]] = []


class Affected(Struct, omit_defaults=True):
    package: Name = msgspec.field(default_factory=Name)
    ranges: list[Range] = []
    versions: list[str] = []
    ecosystem_specific: dict[str, Any] | None = None


class Rating(Struct):
    score: str
    type: str = "Ubuntu"  # its earlier records name none


class Record(Struct, omit_defaults=True):
    """What kiln and the scanner need of an advisory. https://ossf.github.io/osv-schema/ has the rest."""

    id: str
    modified: datetime.datetime
    withdrawn: str | None = None
    summary: str = ""
    details: str = ""
    aliases: list[str] | None = None
    upstream: list[str] | None = None
    severity: list[Rating] | None = None
    affected: list[Affected] | None = None
    database_specific: dict[str, Any] | None = None


class Unusable(Exception):
    """The export cannot speak for the ecosystem."""


@dataclass
class Export:
    ecosystem: str
    newest: datetime.date  # the last change to any record: unlike a file's date, it survives a copy
    records: dict[str, Record] = field(default_factory=dict)


def path_of(folder: Path, ecosystem: str) -> Path:
    return folder / ecosystem.partition(":")[0] / "all.zip"


def read(folder: Path, ecosystem: str, names: Collection[str]) -> Export:
    """Only the records on these packages are kept, as the scanner would hold all of an export's gigabytes at once."""
    path, export, is_covered = path_of(folder, ecosystem), Export(ecosystem, datetime.date.min), False
    for record in _records(path):
        export.newest = max(export.newest, record.modified.date())
        entries = _entries(record, ecosystem)
        is_covered = is_covered or bool(entries)
        if (wanted := [each for each in entries if each.package.name in names]) and not record.withdrawn:
            modified = record.modified.replace(tzinfo=datetime.timezone.utc)  # the scanner takes none without a zone
            export.records[record.id] = replace(record, affected=wanted, modified=modified)
    if not is_covered:
        raise Unusable(f"{path} holds no advisory for {ecosystem}")
    return export


def _records(path: Path) -> Iterator[Record]:
    decoder, member = msgspec.json.Decoder(Record), ""
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                if member.endswith(".json"):
                    yield decoder.decode(archive.read(member))
    except OSError as error:
        raise Unusable(f"{path}: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, msgspec.MsgspecError) as error:
        raise Unusable(f"{path} is damaged: {member and f'{member}: '}{error}") from error


def _entries(record: Record, ecosystem: str) -> list[Affected]:
    """Those for this release. Ubuntu files a package that only its paid support mends under Ubuntu:Pro alone."""
    accepted = ecosystem, ecosystem.partition(":")[0]
    entries: dict[tuple[str, bool], list[Affected]] = {}
    for entry in record.affected or ():
        if re.sub(r":Pro(?=:)|:LTS$", "", entry.package.ecosystem) in accepted:
            name = canonicalize_name(entry.package.name) if ecosystem == PYPI else entry.package.name
            # The scanner gives up on an entry's ranges at the first one of commits.
            ranges = [each for each in entry.ranges if each.type != "GIT"]
            entry_here = replace(entry, package=Name(ecosystem, name), ranges=ranges)
            entries.setdefault((name, ":Pro:" in entry.package.ecosystem), []).append(entry_here)
    names = dict.fromkeys(name for name, _ in entries)
    return [each for name in names for each in entries.get((name, False)) or entries[name, True]]
