"""Keeps an installed package's RECORD true after its files change. Runs inside the image."""

from __future__ import annotations

import base64
import csv
import hashlib
from collections.abc import Iterable
from pathlib import Path


def rows_of(record: Path) -> dict[str, list[str]]:
    return {row[0]: row for row in csv.reader(record.read_text(encoding="utf-8").splitlines()) if row}


def update(record: Path, changed: Iterable[str]) -> None:
    """Each of these files, named as in the record, was written or removed."""
    rows, site = rows_of(record), record.parents[1]
    for name in changed:
        if (site / name).is_file():
            rows[name] = _row(name, site / name)
        else:
            rows.pop(name, None)
    record.unlink()
    with record.open("w", encoding="utf-8", newline="") as listing:
        csv.writer(listing, lineterminator="\n").writerows(rows.values())


def _row(name: str, path: Path) -> list[str]:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return [name, f"sha256={base64.urlsafe_b64encode(digest.digest()).rstrip(b'=').decode()}", str(path.stat().st_size)]
