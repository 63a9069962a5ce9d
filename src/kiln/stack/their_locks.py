"""A project's own uv.lock or pylock.toml, as the lines of a requirements file."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from kiln.util import processes, toml
from kiln.util.errors import BadInput
from kiln.util.files import MIB

_MAX_SIZE = 16 * MIB


class TheirLock(NamedTuple):
    text: str
    direct: set[str] | None  # what the project itself asks for; None where the file does not say
    indexes: list[str]
    overrides: tuple[str, ...] = ()  # names and markers; the versions are the entries' to say


def is_one(path: Path) -> bool:
    return path.name == "uv.lock" or bool(re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name))


def read(path: Path) -> TheirLock:
    data = toml.read_toml(path, _MAX_SIZE)
    try:
        return _of_uv(path, data) if path.name == "uv.lock" else _of_pylock(data["packages"])
    except (KeyError, TypeError, AttributeError) as error:
        message = f"{path} is not a valid lock: {error} is missing or wrong"
        raise BadInput("stack.requirement", message, "Write it again with the tool that made it.") from error


def _of_uv(path: Path, data: dict[str, Any]) -> TheirLock:
    """uv works out which of its entries hold for which platform, from the file alone."""
    packages = data["package"]
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache", "--no-python-downloads"]
    command += ["--no-default-groups", "--no-emit-project", "--no-header", "--no-annotate", "--color=never"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    result = processes.run([*command, f"--python={sys.executable}"], cwd=path.parent, env=environment)
    if result.returncode:
        message = f"uv cannot read {path}: {' '.join(result.stderr.split())[-500:]}"
        raise BadInput("stack.requirement", message, "Run `uv lock` there, and keep its pyproject.toml beside it.")
    own = [each for each in packages if {"editable", "virtual", "directory"} & set(each.get("source", {}))]
    direct = {needed["name"] for each in own for needed in each.get("dependencies", [])}
    indexes = {each["source"]["registry"] for each in packages if "registry" in each.get("source", {})}
    overrides = (
        " ; ".join(filter(None, [each["name"], each.get("marker")]))
        for each in data.get("manifest", {}).get("overrides", [])
    )
    return TheirLock(result.stdout, direct, sorted(indexes), tuple(overrides))


def _of_pylock(packages: list[dict[str, Any]]) -> TheirLock:
    indexes = {each["index"] for each in packages if "index" in each}
    return TheirLock("\n".join(line for each in packages for line in _line(each)), None, sorted(indexes))


def _line(package: dict[str, Any]) -> Iterator[str]:
    name, marker = canonicalize_name(package["name"]), package.get("marker")
    if marker and re.search(r"\bin +(extras|dependency_groups)\b", marker):
        return  # no extra or group is asked for
    condition = f" ; {marker}" if marker else ""
    place = package.get("vcs") or package.get("archive") or package.get("directory") or {}
    inside = f"#subdirectory={place['subdirectory']}" if place.get("subdirectory") else ""
    files = [*package.get("wheels", []), package.get("sdist", {}), package.get("archive", {})]
    hashes = "".join(
        f" --hash=sha256:{each['hashes']['sha256']}" for each in files if "sha256" in each.get("hashes", {})
    )
    if "path" in place:
        yield f"./{place['path']}{condition}".replace(".//", "/")
    elif "vcs" in package:
        yield f"{name} @ {place['type']}+{place['url']}@{place['commit-id']}{inside}{condition}"
    elif place:
        yield f"{name} @ {place['url']}{inside}{condition}{hashes}"
    else:
        yield f"{name}=={package['version']}{condition}{hashes}"
