"""The inside of wheels: checking that a set of them installs cleanly, and writing small ones."""

import base64
import csv
import email
import hashlib
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from kiln.util.errors import Finding, Refused

_SCHEME_PREFIX = re.compile(r"[^/]+\.data/(?:purelib/|platlib/|(?=scripts/|headers/|data/))")
_EXTRA = re.compile(r"""\bextra *== *["']([\w.-]+)""")


def check_ownership(wheels: Mapping[str, Path], overlays: Mapping[str, str]) -> None:
    """Refuse a wheel that writes outside its folder, and two that give one file different contents."""
    owners: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for name, path in wheels.items():
        for member in _members(path):
            owners[_SCHEME_PREFIX.sub("", member.filename, 1)].append((name, member.CRC, member.file_size))

    clashes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file, claims in owners.items():
        for position, (first, *content) in enumerate(claims[:-1]):
            for second, *other in claims[position + 1 :]:
                if content != other and first != second and not _layered(first, second, overlays):
                    clashes[first, second].append(file)
    if clashes:
        raise Refused.of(
            Finding(
                "error",
                "wheels.ownership",
                f"{first} and {second} both own {files[0]}"
                + (f" and {len(files) - 1} more files" if len(files) > 1 else "")
                + ", with different contents",
                f'Drop one with [provides] {second} = "{first}", or let one win with [overlays] {second} = "{first}".',
            )
            for (first, second), files in clashes.items()
        )


def covered_by(name: str, overlays: Mapping[str, str]) -> list[str]:
    """Everything under an overlay, nearest first."""
    below: list[str] = []
    while name in overlays and overlays[name] not in below:
        name = overlays[name]
        below.append(name)
    return below


def _layered(first: str, second: str, overlays: Mapping[str, str]) -> bool:
    return second in covered_by(first, overlays) or first in covered_by(second, overlays)


def _members(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile as error:
        raise Refused("wheels.invalid", f"{path.name} is not a zip archive", "Rebuild that wheel.") from error
    for member in members:
        name = member.filename
        if name.startswith("/") or (".." in name and ".." in PurePosixPath(name.replace("\\", "/")).parts):
            raise Refused(
                "wheels.unsafe-path",
                f"{path.name} holds {name!r}, a path that leaves its folder",
                "Do not use this wheel; tell its publisher.",
            )
    return members


def make(name: str, version: str, files: Mapping[str, bytes] = {}, requires: Iterable[str] = ()) -> tuple[str, bytes]:
    """The file name and bytes of a pure wheel, the same for the same arguments."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    metadata += [f"Provides-Extra: {extra}" for extra in sorted(set(_EXTRA.findall("\n".join(metadata))))]
    contents = {
        **files,
        f"{stem}.dist-info/METADATA": "\n".join([*metadata, ""]).encode(),
        f"{stem}.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for path, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", len(data)])
    rows.writerow([f"{stem}.dist-info/RECORD", "", ""])
    contents[f"{stem}.dist-info/RECORD"] = record.getvalue().encode()

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in contents.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data)
    return f"{stem}-py3-none-any.whl", buffer.getvalue()


def metadata_of(wheel: Path) -> bytes:
    names = [each.filename for each in _members(wheel) if re.fullmatch(r"[^/]+\.dist-info/METADATA", each.filename)]
    if not names:
        raise Refused("wheels.invalid", f"{wheel.name} has no METADATA", "Rebuild that wheel.")
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(names[0])


def requirements_of(wheel: Path) -> list[str]:
    """Less those of its extras."""
    lines = email.message_from_bytes(metadata_of(wheel)).get_all("Requires-Dist") or []
    return [line for line in lines if not _EXTRA.search(line)]
