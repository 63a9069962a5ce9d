"""poetry.lock, with poetry-core. `poetry export` itself would add some thirty packages to kiln's installation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from kiln.stack.project_locks.entries import ProjectLock, condition, hash_options, path_line, require_known, stale
from kiln.util.errors import BadInput

Entry = dict[str, Any]
Dependency = Any  # poetry-core's, which is slow to import


def read(path: Path, data: dict[str, Any], extras: Sequence[str]) -> ProjectLock:
    entries, metadata, pyproject = data["package"], data["metadata"], path.with_name("pyproject.toml")
    if int(metadata["lock-version"].partition(".")[0]) > 2:
        raise ValueError(f"its version {metadata['lock-version']} is newer than this kiln knows")
    direct = _declared(pyproject, extras)
    if changed := [each.name for each in direct if not _allowed(entries, each)]:
        raise stale(path, pyproject, changed)
    needed = _needed(entries, direct, path.parent)
    lines = []
    for number, entry in enumerate(entries):
        is_main = number in needed and "main" in entry.get("groups", ["main"])
        if is_main and (when := condition(_recorded_marker(entry, needed[number]), extras)) is not None:
            files = entry.get("files") or metadata.get("files", {}).get(entry["name"], [])
            hashes = hash_options(path, entry["name"], (dict([each["hash"].split(":")]) for each in files))
            lines.append(_requirement(entry) + when + hashes)
    sources = [entries[number].get("source", {}) for number in needed]
    indexes = {each["url"] for each in sources if each.get("type") == "legacy"}
    return ProjectLock(lines, {each.name for each in direct}, sorted(indexes))


def _declared(pyproject: Path, extras: Sequence[str]) -> list[Dependency]:
    """Its main group, with these extras."""
    from poetry.core.factory import Factory

    try:
        if not pyproject.is_file():
            raise RuntimeError("there is no such file")
        project = Factory().create_poetry(pyproject.parent, with_groups=False).package
    except Exception as error:  # it has no common kind
        message = f"Poetry cannot read {pyproject}: {' '.join(str(error).split())[:300]}"
        raise BadInput("stack.requirement", message, "Keep it beside poetry.lock, and run `poetry check`.") from error
    require_known(pyproject, "extra", extras, project.extras)
    return [each for each in project.requires if not each.is_optional() or set(each.in_extras) & set(extras)]


def _allowed(entries: list[Entry], dependency: Dependency) -> list[int]:
    from poetry.core.constraints.version import Version

    def allows(entry: Entry) -> bool:
        source = entry.get("source", {})
        if dependency.is_vcs():
            return dependency.reference in (source.get("reference"), source.get("resolved_reference"))
        return dependency.is_direct_origin() or bool(dependency.constraint.allows(Version.parse(entry["version"])))

    return [n for n, each in enumerate(entries) if canonicalize_name(each["name"]) == dependency.name and allows(each)]


def _needed(entries: list[Entry], direct: list[Dependency], folder: Path) -> dict[int, Any]:
    """The entries that the project's requirements lead to, by their place, each with the marker of the ways there."""
    from poetry.core.version.markers import AnyMarker

    found: dict[int, Any] = {}
    seen = set()
    is_recorded = all("groups" in each for each in entries)

    def follow(dependencies: Iterable[Dependency], inherited: Any, way: frozenset[Any]) -> None:
        for dependency in dependencies:
            marker = inherited if is_recorded else inherited.intersect(dependency.marker.without_extras())
            allowed = _allowed(entries, dependency)
            for number in allowed if is_recorded else allowed[-1:]:
                node = (number, dependency.extras)
                if not (marker.is_empty() or node in way or (node, marker) in seen):
                    seen.add((node, marker))
                    found[number] = found[number].union(marker) if number in found else marker
                    follow(_dependencies_of(entries[number], dependency.extras, folder), marker, way | {node})

    follow(direct, AnyMarker(), frozenset())
    return found


def _dependencies_of(entry: Entry, extras: Iterable[str], folder: Path) -> Iterator[Dependency]:
    from poetry.core.factory import Factory

    offered = {canonicalize_name(name): lines for name, lines in entry.get("extras", {}).items()}
    asked = (line for extra in extras for line in offered.get(canonicalize_name(extra), []))
    names = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in asked}
    for name, given in entry.get("dependencies", {}).items():
        for constraint in given if isinstance(given, list) else [given]:
            dependency = Factory.create_dependency(name, constraint, root_dir=folder)
            if not dependency.is_optional() or dependency.name in names:
                yield dependency


def _recorded_marker(entry: Entry, derived: Any) -> str:
    """Poetry 2 records each entry's marker, for all groups or for each."""
    marker = entry.get("markers", "" if "groups" in entry or derived.is_any() else str(derived))
    return str(marker.get("main", "") if isinstance(marker, dict) else marker)


def _requirement(entry: Entry) -> str:
    name, source = entry["name"], entry.get("source", {})
    inside = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
    match source.get("type"):
        case "git":
            url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", source["url"])  # scp's form
            return f"{name} @ git+{url}@{source['resolved_reference']}{inside}"
        case "url":
            return f"{name} @ {source['url']}{inside}"
        case "file" | "directory":
            return path_line(source["url"])
    return f"{name}=={entry['version']}"
