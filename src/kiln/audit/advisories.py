"""OSV's export for one ecosystem: whether it is whole and recent, and its records on the packages at hand.

The scanner says neither of the first two. It passes over a record that it cannot read, and calls the rest clean.
"""

from __future__ import annotations

import datetime
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from kiln.audit import records
from kiln.audit.inventory import Package
from kiln.audit.records import Advisory, Name, Record
from kiln.util import home
from kiln.util.files import short_hash, write_atomically

_UNDECODABLE = (UnicodeError, msgspec.MsgspecError)


class Unusable(Exception):
    """The export cannot speak for the ecosystem."""


@dataclass
class Export:
    ecosystem: str
    newest: datetime.date  # the last change to any record: unlike a file's date, it survives a copy
    cves: set[str]  # those that have a record of their own, on any package
    damaged: list[str]  # the files that do not even say which packages they are about
    advisories: dict[str, list[Advisory]] = field(default_factory=dict)  # by package
    invalid: dict[str, dict[str, str]] = field(default_factory=dict)  # by package: what is wrong with a record, by id


class _Entry(Struct):
    package: Name | None = None


class _Heading(Struct):
    """As little of a record as the index needs. The decoder skips the rest."""

    modified: object = None
    affected: list[_Entry] | None = None


class _Index(Struct):
    """Ubuntu's export is gigabytes of JSON, so each copy of it is read through only once for a release."""

    checksum: str
    days: set[str] = set()  # on which some record last changed
    members: dict[str, list[int]] = {}  # the places in the zip of each package's records
    damaged: list[str] = []


def file_of(ecosystem: str) -> str:
    return f"{ecosystem.partition(':')[0]}/all.zip"


def read(folder: Path, ecosystem: str, packages: Collection[Package]) -> Export:
    """Only the records on these packages are kept, as the scanner would hold all of an export's gigabytes at once."""
    path = folder / file_of(ecosystem)
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path, ecosystem, packages)
    except OSError as error:
        raise Unusable(f"{path}: {error.strerror}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Unusable(f"{path} is damaged: {error}") from error


def _read(archive: zipfile.ZipFile, path: Path, ecosystem: str, packages: Collection[Package]) -> Export:
    index, files = _index(archive, path, ecosystem), archive.infolist()
    if not index.members:
        raise Unusable(f"{path} holds no advisory for {ecosystem}")
    ids = [each.filename.rpartition("/")[2].removesuffix(".json") for each in files]
    export = Export(ecosystem, _newest(index.days), {*filter(None, map(records.cve_of, ids))}, index.damaged)
    has_pro = any("esm" in package.version for package in packages)
    for name in {package.name for package in packages}:
        for place in index.members.get(name, ()):
            try:
                record = msgspec.json.decode(archive.read(files[place]), type=Record)
            except _UNDECODABLE as error:
                export.invalid.setdefault(name, {})[ids[place]] = str(error)
                continue
            if not record.withdrawn:
                export.advisories.setdefault(name, []).append(
                    records.advisory_on(record, ecosystem, name, has_pro=has_pro)
                )
    return export


def _newest(days: set[str]) -> datetime.date:
    """A record that is dated in the future must not make an old export look new."""
    latest = datetime.datetime.now(datetime.timezone.utc).date() + datetime.timedelta(1)
    for day in sorted(days, reverse=True):
        with suppress(ValueError):
            if (date := datetime.date.fromisoformat(day)) <= latest:
                return date
    raise Unusable("none of the advisories is dated in the past; is this host's clock right?")


def _index(archive: zipfile.ZipFile, path: Path, ecosystem: str) -> _Index:
    checksum = short_hash(*(f"{each.filename} {each.CRC}" for each in archive.infolist()))
    kept = home.folder("cache", "audit") / f"index-{short_hash(str(path), ecosystem)}.json"
    with suppress(FileNotFoundError, *_UNDECODABLE):
        if (index := msgspec.json.decode(kept.read_bytes(), type=_Index)).checksum == checksum:
            return index
    index, decoder = _Index(checksum), msgspec.json.Decoder(_Heading)
    for place, file in enumerate(archive.infolist()):
        if not file.filename.endswith(".json"):
            continue
        try:
            heading = decoder.decode(archive.read(file))
        except _UNDECODABLE:
            index.damaged.append(file.filename)
            continue
        index.days.add(str(heading.modified)[:10])
        for name in {each.package.name_in(ecosystem) for each in heading.affected or () if each.package}:
            if name:
                index.members.setdefault(name, []).append(place)
    write_atomically(kept, msgspec.json.encode(index))
    return index
