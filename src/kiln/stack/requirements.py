"""Requirement lines, from a stack's list or from a requirements.txt."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from kiln.util import toml
from kiln.util.errors import BadInput
from kiln.util.files import read_text

SDIST_SUFFIXES = (".tar.gz", ".zip")
MAX_NESTING = 16
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)")
_INDEX_OPTIONS = {"-i", "--index-url", "--extra-index-url", "--trusted-host", "--no-index"}
# kiln installs wheels only, and by the hashes in its own lock.
_ALREADY_SO = {"--prefer-binary", "--only-binary", "--require-hashes"}


def parse(line: str, where: str) -> Requirement:
    try:
        requirement = Requirement(line)
    except InvalidRequirement as error:
        raise BadInput(
            "stack.requirement",
            f"{where}: {line!r} is not a requirement: {str(error).splitlines()[0]}",
            'Write it as in "soundfile>=0.12". Local sources go in `projects`, and wheel folders in `wheels`.',
        ) from error
    if requirement.url:
        raise BadInput(
            "stack.requirement",
            f"{where}: {requirement.name} is given by URL, and a stack does not say where bytes come from",
            "Download it, then list its folder in `wheels` or its source in `projects`.",
        )
    return requirement


@dataclass
class Listed:
    """What the lines add to the stack, under the stack's own keys."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)
    marked_projects: list[tuple[str, Marker]] = field(default_factory=list)
    _read: set[tuple[Path, bool]] = field(default_factory=set)

    def by_key(self) -> dict[str, list[Any]]:
        return {key: entries for key, entries in vars(self).items() if not key.startswith("_")}

    def add_file(self, path: Path, *, constraints: bool = False, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise BadInput(
                "stack.requirement",
                f"{path} includes itself, or files nest more than {MAX_NESTING} deep",
                "Remove the -r line that closes the loop.",
            )
        if (path, constraints) in self._read:
            return
        pending = ""
        for number, physical in enumerate([*read_text(path).split("\n"), ""], start=1):
            line = re.sub(r"(^|\s)#.*", "", physical)
            if line.endswith("\\"):
                pending += line[:-1]
                continue
            line, pending = re.sub(r"\s--hash[= ]\S+", "", pending + line).strip(), ""
            if line:
                self.add(line, path.parent, f"{path}, line {number}", constraints=constraints, depth=depth)
        self._read.add((path, constraints))

    def add(self, line: str, folder: Path, where: str, *, constraints: bool = False, depth: int = 0) -> None:
        line = line.strip()
        if option := _OPTION.fullmatch(line):
            self._add_option(option[1], option[2].strip("\"'"), folder, where, depth)
        elif _is_path(line):
            self._add_path(line, folder, where)
        else:
            (self.constraints if constraints else self.requirements).append(str(parse(line, where)))

    def _add_option(self, flag: str, value: str, folder: Path, where: str, depth: int) -> None:
        if flag in ("-r", "--requirement", "-c", "--constraint"):
            self.add_file(_existing(value, folder, where), constraints=flag.lstrip("-")[0] == "c", depth=depth + 1)
        elif flag in ("-e", "--editable"):
            self._add_path(value, folder, where)
        elif flag in ("-f", "--find-links") and "://" not in value:
            self.wheels.append(str(_existing(value, folder, where)))
        elif flag not in _ALREADY_SO:
            about_sources = flag in _INDEX_OPTIONS or "://" in value
            raise BadInput(
                "stack.requirement",
                f"{where}: kiln does not take {flag} from a requirements list",
                "Move it to [indexes] in kiln.toml or to pip's settings." if about_sources else "Remove the line.",
            )

    def _add_path(self, line: str, folder: Path, where: str) -> None:
        location, semicolon, marker = (part.strip() for part in line.partition(";"))
        entry, bracket, extras = location.partition("[") if location.endswith("]") else (location, "", "")
        path, condition = _existing(entry, folder, where), f" ; {marker}" if semicolon else ""
        if path.suffix == ".whl":
            name, version, *_ = [*path.stem.split("-"), ""]
            self.requirements.append(str(parse(f"{name}{bracket}{extras}=={version}{condition}", where)))
            self.wheels.append(str(path.parent))
            return
        self.projects.append(str(path))
        if applies := parse(f"project{condition}", where).marker:
            self.marked_projects.append((str(path), applies))
        if extras:
            self.requirements.append(str(parse(f"{_project_name(path, where)}[{extras}{condition}", where)))


def _is_path(line: str) -> bool:
    entry = re.split(r"[\[;@]", line)[0].strip()
    return "://" not in line and (entry.startswith(".") or "/" in entry or entry.endswith((*SDIST_SUFFIXES, ".whl")))


def _project_name(project: Path, where: str) -> str:
    pyproject = project / "pyproject.toml"
    if pyproject.is_file() and (name := toml.read_toml(pyproject).get("project", {}).get("name")):
        return str(name)
    raise BadInput(
        "stack.requirement",
        f"{where}: {project} states no name in a pyproject.toml, so its extras cannot be asked for by path",
        "List the path without them, and NAME[extra] on a line of its own.",
    )


def _existing(entry: str, folder: Path, where: str) -> Path:
    path = Path(os.path.normpath(folder / entry))
    if not path.exists():
        raise BadInput(
            "stack.requirement",
            f"{where}: there is no local file or folder {entry}",
            "Paths are relative to the file that names them; download remote sources first.",
        )
    return path
