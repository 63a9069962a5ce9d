"""uv.lock. uv works out which of its entries hold for which platform, from the file alone."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from kiln.stack import direct_urls
from kiln.stack.project_locks.entries import ProjectLock, require_known, stale
from kiln.util import processes, toml
from kiln.util.errors import BadInput
from kiln.util.platforms import PLATFORMS

Entry = dict[str, Any]

_LOCAL = ("editable", "virtual", "directory")
_PYTHONS = [f"3.{minor}" for minor in range(10, 17)]


def read(path: Path, data: dict[str, Any], extras: Sequence[str], member: str | None) -> ProjectLock:
    packages, manifest = data["package"], data.get("manifest", {})
    own = {each["source"][kind]: each for each in packages for kind in _LOCAL if kind in each.get("source", {})}
    require_known(path, "workspace member", [member] if member else [], (each["name"] for each in own.values()))
    chosen = next((each for each in own.values() if each["name"] == member), own.get(".", {}))
    pythons = list(SpecifierSet(data.get("requires-python", "")).filter(_PYTHONS))
    for folder, entry in own.items():
        _require_current(
            path, path.parent / folder / "pyproject.toml", entry, extras if entry is chosen else [], pythons
        )

    lines = _export(path, [*(f"--extra={each}" for each in extras), *([f"--package={member}"] if member else [])])
    if not (lines or member) and (members := set(manifest.get("members", [])) - {chosen.get("name")}):
        fix = f'Name one of {", ".join(sorted(members))}, as in {{ path = "uv.lock", package = "{min(members)}" }}.'
        raise BadInput("stack.requirement", f"{path} locks a workspace whose root requires nothing", fix)
    direct = [needed for each in own.values() for needed in each.get("dependencies", [])]
    direct += [needed for extra in extras for needed in chosen.get("optional-dependencies", {}).get(extra, [])]
    indexes = {each["source"]["registry"] for each in packages if "registry" in each.get("source", {})}
    overrides = [" ; ".join(filter(None, [each["name"], each.get("marker")])) for each in manifest.get("overrides", [])]
    return ProjectLock(lines, {each["name"] for each in direct}, sorted(indexes), overrides)


def _export(path: Path, options: list[str]) -> list[str]:
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-python-downloads"]
    command += ["--no-default-groups", "--no-emit-project", "--no-header", "--no-annotate", "--color=never"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    result = processes.run([*command, *options, f"--python={sys.executable}"], cwd=path.parent, env=environment)
    if result.returncode:
        message = f"uv cannot read {path}: {' '.join(result.stderr.split())[-500:]}"
        raise BadInput("stack.requirement", message, "Run `uv lock` there, and keep its pyproject.toml beside it.")
    return result.stdout.replace("\\\n", "").splitlines()


def _require_current(path: Path, pyproject: Path, entry: Entry, extras: Sequence[str], pythons: list[str]) -> None:
    """`uv lock --check` would need the project's indexes, its Python and the settings that the lock was made with."""
    settings = toml.read_toml(pyproject) if pyproject.is_file() else {}
    project = settings.get("project", {})
    is_recorded = "metadata" in entry or "dependencies" not in entry  # the first releases of uv kept no such record
    if not (project and is_recorded) or {"dependencies", "optional-dependencies"} & {*project.get("dynamic", [])}:
        return
    optional = {str(canonicalize_name(name)): each for name, each in project.get("optional-dependencies", {}).items()}
    require_known(pyproject, "extra", extras, optional)
    lines = [*project.get("dependencies", []), *(line for extra in extras for line in optional[extra])]
    records = entry.get("metadata", {}).get("requires-dist", [])
    unversioned = {each["name"] for each in records if {"git", "url", "path", *_LOCAL} & each.keys()}

    def facts(requirements: Iterable[Requirement]) -> set[tuple[Any, ...]]:
        """uv rewrites markers, so they are compared by where they hold."""
        images = [platform.markers(python) for platform in PLATFORMS for python in pythons or _PYTHONS[-1:]]
        return {
            (name, frozenset(map(canonicalize_name, each.extras)), name in unversioned or each.specifier, number)
            for each in requirements
            for name in [canonicalize_name(each.name)]
            for number, image in enumerate(images)
            if not each.marker or any(each.marker.evaluate(image | {"extra": extra}) for extra in ("", *extras))
        }

    changed = {fact[0] for fact in facts(map(Requirement, lines)) ^ facts(map(_as_requirement, records))}
    sources = settings.get("tool", {}).get("uv", {}).get("sources", {})
    for name, revision in _revisions(lines, sources):
        addresses = [unquote(each.get("git") or each.get("url", "")) for each in records if each["name"] == name]
        if addresses and not any(revision in address for address in addresses):
            changed.add(name)
    if changed - {entry["name"]}:
        raise stale(path, pyproject, changed)


def _as_requirement(record: Entry) -> Requirement:
    marker = f" ; {record['marker']}" if "marker" in record else ""
    return Requirement(f"{record['name']}[{','.join(record.get('extras', []))}]{record.get('specifier', '')}{marker}")


def _revisions(lines: list[str], sources: dict[str, Any]) -> list[tuple[str, str]]:
    """What stands for the version of a requirement from git or a URL."""
    named = filter(None, (direct_urls.parse(line, "pyproject.toml") for line in lines))
    found = [(str(each.name), each.revision or each.file.removesuffix(".git")) for each in named]
    for name, source in sources.items():
        found += [(canonicalize_name(name), source[key]) for key in ("rev", "tag", "branch") if key in source]
    return found
