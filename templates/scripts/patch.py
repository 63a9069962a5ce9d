"""Applies patches to a source tree, or to installed packages and their RECORD files. Runs inside the image."""

from __future__ import annotations

import importlib.metadata
import json
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

import bytecode
import records
from reproducible import normalized_mtimes

Patch = dict[str, Any]  # as kiln.stack.patches makes it
File = dict[str, Any]  # one of its `files`


def apply_to_tree(patch: Patch, roots: list[Path]) -> None:
    _apply(patch, lambda file: _in_tree(file, roots))


def apply_to_package(name: str, patches: list[Patch]) -> None:
    distribution = importlib.metadata.distribution(name)
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):  # as vendors' images often install their engines
        roots = [Path(unquote(urlsplit(origin["url"]).path))]
        changed = [path for patch in patches for path in _apply(patch, lambda file: _in_tree(file, roots))]
    else:
        changed = _apply_to_installed(distribution, patches)
    for path in changed:
        if twin := _compiled_twin(path):
            _fail(
                f"{path.name} of {name} is compiled into {twin.name}, which Python loads in its place, so the patch "
                f'would have no effect. Add "--no-binary {name}" to `requirements`; if its source compiles the file '
                "too, require a patched fork"
            )
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            stale.unlink()
    bytecode.compile_all([path for path in set(changed) if path.suffix == ".py" and path.exists()])


def _compiled_twin(path: Path) -> Path | None:
    """As mypyc and Cython leave beside a module's source."""
    twins = (path.with_name(path.stem + suffix) for suffix in EXTENSION_SUFFIXES)
    is_source = path.suffix in (".py", ".pyx", ".c", ".cc", ".cpp")
    return next((twin for twin in twins if is_source and twin.exists()), None)


def _apply_to_installed(distribution: importlib.metadata.Distribution, patches: list[Patch]) -> list[Path]:
    site = Path(str(distribution.locate_file("")))
    record = next((site / each for each in distribution.files or [] if each.match("*.dist-info/RECORD")), None)
    if record is None:
        _fail(f"{distribution.metadata['Name']} has no RECORD, so its files are not known")
    rows = records.rows_of(record)
    folders = {Path(each).parts[0] for each in rows if "/" in each}

    def find(file: File) -> Path | None:
        own = (each for each in file["places"] if each in rows or (file["created"] and Path(each).parts[0] in folders))
        return next((site / each for each in own), None)

    changed = []
    for patch in patches:
        changed += (paths := _apply(patch, find))
        records.update(record, (str(path.relative_to(site)) for path in paths))
        rows = records.rows_of(record)  # the next patch may change a file that this one made
    return changed


def _in_tree(file: File, roots: list[Path]) -> Path | None:
    """A new file goes where its first folder is, and otherwise where the patch says."""
    places = [(root, Path(each)) for each in file["places"] for root in roots]
    if not file["created"]:
        return next((root / place for root, place in places if (root / place).exists()), None)
    return next((root / place for root, place in places if (root / place.parts[0]).is_dir()), roots[0] / file["path"])


def _apply(patch: Patch, find: Callable[[File], Path | None]) -> list[Path]:
    """Returns the files that it changed."""
    print(f"kiln: applying {patch['name']}", flush=True)
    changed = []
    for file in patch["files"]:
        if path := find(file):
            _change(path, file, patch["name"])
            changed.append(path)
        elif not file["optional"]:
            _fail(f"{patch['name']} changes {file['path']}, which the package does not have")
    if not changed:
        _fail(f"{patch['name']} changes no file that the package has")
    return changed


def _change(path: Path, file: File, patch: str) -> None:
    if file["created"] and path.exists():
        _fail(f"{patch} adds {file['path']}, which the package has already")
    text = "" if file["created"] else path.read_bytes().decode(errors="surrogateescape")
    ending = "\r\n" if "\r\n" in text else "\n"
    lines = _with_hunks(text.split(ending), file, patch)
    if file["deleted"] and any(lines):
        _fail(f"{patch} deletes {file['path']}, which has more lines than the patch knows of")
    mode = path.stat().st_mode if path.exists() else 0o644
    path.unlink(missing_ok=True)  # it may be one of several hard links
    if not file["deleted"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(ending.join(lines).encode(errors="surrogateescape"))
        path.chmod(mode)


def _with_hunks(lines: list[str], file: File, patch: str) -> list[str]:
    """Each goes to the nearest place that has its lines, after the hunk before it."""
    shift = done = 0
    for number, hunk in enumerate(file["hunks"], 1):
        old, new, expected = hunk["old"], hunk["new"], hunk["start"] + shift
        if not (starts := _starts_of(old, lines, done)):
            cause = (
                "its change is there already" if new and _starts_of(new, lines, done) else "those lines are not there"
            )
            _fail(f"{patch}: hunk {number} ({hunk['header']}) of {file['path']} does not apply: {cause}")
        start = min(starts, key=lambda each: abs(each - expected))
        lines[start : start + len(old)] = new
        shift, done = start - hunk["start"] + len(new) - len(old), start + len(new)
    return lines


def _starts_of(part: list[str], lines: list[str], first: int) -> list[int]:
    return [start for start in range(first, len(lines) + 1) if lines[start : start + len(part)] == part]


def _fail(cause: str) -> NoReturn:
    sys.exit(f"kiln: cannot patch: {cause}")


if __name__ == "__main__":
    with normalized_mtimes():
        for package, its_patches in json.loads(Path(sys.argv[1]).read_bytes()).items():
            apply_to_package(package, its_patches)
