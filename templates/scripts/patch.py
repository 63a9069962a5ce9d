"""Applies patches to a source tree, or to installed packages and their RECORD files. Runs inside the image."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.metadata
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import bytecode

Patch = dict[str, Any]  # as kiln.stack.patches makes it


def apply_to_tree(patch: Patch, roots: list[Path]) -> None:
    def find(name: str, created: bool) -> Path | None:
        paths = (root / name for root in roots)
        return next((path for path in paths if (path.parent if created else path).exists()), None)

    _apply(patch, find)


def apply_to_package(name: str, patches: list[Patch]) -> None:
    distribution = importlib.metadata.distribution(name)
    site = Path(str(distribution.locate_file("")))
    record = next((site / each for each in distribution.files or [] if each.match("*.dist-info/RECORD")), None)
    rows = {row[0]: row for row in csv.reader(record.read_text().splitlines()) if row} if record else {}
    tops = {Path(each).parts[0] for each in rows}
    editable = json.loads(distribution.read_text("direct_url.json") or "{}")

    def find(file: str, created: bool) -> Path | None:
        if editable.get("dir_info", {}).get("editable"):  # as vendors' images often install their engines
            path = Path(editable["url"].removeprefix("file://"), file)
            return path if (path.parent if created else path).exists() else None
        return site / file if file in rows or (created and Path(file).parts[0] in tops) else None

    changed = set()
    for patch in patches:
        for path in _apply(patch, find):
            changed.add(path)
            if path.is_relative_to(site):
                file = str(path.relative_to(site))
                rows.pop(file, None) if not path.exists() else rows.update({file: _row(file, path.read_bytes())})
    if record and any(path.is_relative_to(site) for path in changed):
        record.unlink()
        with record.open("w", newline="") as listing:
            csv.writer(listing, lineterminator="\n").writerows(rows.values())
    for path in changed:
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            stale.unlink()
    bytecode.compile_all([path for path in changed if path.suffix == ".py" and path.exists()])


def _apply(patch: Patch, find: Callable[[str, bool], Path | None]) -> list[Path]:
    """Returns the files that it changed. A path may start with folders, such as src/, that the package lacks."""
    print(f"kiln: applying {patch['name']}", flush=True)
    changed = []
    for file in patch["files"]:
        parts = Path(file["path"]).parts
        tails = [Path(*parts[start:]) for start in range(1 if file["optional"] else len(parts))]
        if path := next(filter(None, (find(str(tail), file["created"]) for tail in tails)), None):
            _change(path, file, patch["name"])
            changed.append(path)
        elif not file["optional"]:
            _fail(f"{patch['name']} changes {file['path']}, which the package does not have")
    if not changed:
        _fail(f"{patch['name']} changes no file that the package has")
    return changed


def _change(path: Path, file: dict[str, Any], patch: str) -> None:
    if file["created"] and path.exists():
        _fail(f"{patch} adds {file['path']}, which the package has already")
    text = "" if file["created"] else path.read_bytes().decode(errors="surrogateescape")
    ending = "\r\n" if "\r\n" in text else "\n"
    lines, shift = text.split(ending), 0
    for number, hunk in enumerate(file["hunks"], 1):
        old, new, expected = hunk["old"], hunk["new"], hunk["start"] + shift
        places = [start for start in range(len(lines) + 1) if lines[start : start + len(old)] == old]
        if not places:
            there = any(lines[start : start + len(new)] == new for start in range(len(lines)))
            cause = "its change is there already" if there and new else "those lines are not there"
            _fail(f"{patch}: hunk {number} ({hunk['header']}) of {file['path']} does not apply: {cause}")
        start = min(places, key=lambda place: abs(place - expected))
        lines[start : start + len(old)] = new
        shift = start - hunk["start"] + len(new) - len(old)
    mode = path.stat().st_mode if path.exists() else 0o644
    path.unlink(missing_ok=True)  # it may be one of several hard links
    if not file["deleted"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ending.join(lines).encode(errors="surrogateescape"))
        path.chmod(mode)


def _row(file: str, data: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return [file, f"sha256={digest}", str(len(data))]


def _fail(cause: str) -> NoReturn:
    sys.exit(f"kiln: cannot patch: {cause}")


if __name__ == "__main__":
    for package, its_patches in json.loads(Path(sys.argv[1]).read_bytes()).items():
        apply_to_package(package, its_patches)
