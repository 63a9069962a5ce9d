"""What the readers of project locks share."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from kiln.util.errors import BadInput, nearest

_CLAUSE = re.compile(r'(\w+|"[^"]*") (not in|in|[=<>!~]+) (\w+|"[^"]*")')
_CONSTANT = {True: 'os_name == "posix"', False: 'os_name != "posix"'}  # every image is POSIX


class ProjectLock(NamedTuple):
    lines: list[str]
    direct: set[str] | None  # what the project itself asks for; None where the file does not say
    indexes: list[str]
    overrides: Sequence[str] = ()  # names and markers; the versions are the entries' to say
    made_for: Sequence[str] = ()  # markers that must all hold for the image


def condition(marker: object, extras: Collection[str], groups: Collection[str] = ()) -> str | None:
    """What follows a requirement, once the marker's extras and groups are decided. None if it can no longer hold."""

    def decide(clause: re.Match[str]) -> str:
        left, operator, right = clause.groups()
        if "extra" in (left, right):
            is_member = canonicalize_name((right if left == "extra" else left).strip('"')) in extras
        elif right in ("extras", "dependency_groups"):
            is_member = canonicalize_name(left.strip('"')) in (extras if right == "extras" else groups)
        else:
            return clause[0]
        return _CONSTANT[is_member == (operator in ("in", "=="))]

    def holds_if_the_rest(is_true: bool) -> bool:
        rest = _CLAUSE.sub(lambda each: each[0] if each[0] in _CONSTANT.values() else _CONSTANT[is_true], decided)
        return Marker(rest).evaluate()

    if not marker:
        return ""
    if (decided := _CLAUSE.sub(decide, written := str(Marker(str(marker))))) == written:
        return f" ; {written}"
    return "" if holds_if_the_rest(False) else f" ; {decided}" if holds_if_the_rest(True) else None


def hash_options(path: Path, name: str, files: Iterable[Mapping[str, str]]) -> str:
    """`files` has the hashes of each, by algorithm."""
    listed = list(files)
    if listed and not any("sha256" in each for each in listed):
        message = f"{path} has no sha256 for {name}, and kiln checks no other hash"
        raise BadInput("stack.requirement", message, "Write the lock again with sha256 hashes.")
    return "".join(f" --hash=sha256:{each['sha256']}" for each in listed if "sha256" in each)


def path_line(location: str) -> str:
    return location if location.startswith("/") else f"./{location}"


def require_known(path: Path, kind: str, asked: Iterable[str], known: Iterable[str]) -> None:
    names = set(map(canonicalize_name, known))
    for name in sorted(set(asked) - names):
        fix = nearest(name, names) if names else "Remove it from `requirement_files`."
        raise BadInput("stack.requirement", f"{path} has no {kind} `{name}`", fix)


def stale(path: Path, pyproject: Path, names: Iterable[str]) -> BadInput:
    message = f"{path} no longer matches {pyproject}: {', '.join(sorted(set(names)))} changed"
    return BadInput("stack.stale-lock", message, f"Run `{path.stem} lock` there.")
