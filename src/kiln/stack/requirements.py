"""Requirement lines: from a stack's own list, a requirements.txt, or a project's lock file."""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kiln.site.urls import local_path
from kiln.stack import direct_urls, project_locks
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.schema import RequirementFile
from kiln.util import toml
from kiln.util.digests import sha256_of
from kiln.util.errors import BadInput
from kiln.util.files import MIB, read_text

SDIST_SUFFIXES = (".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz")
MAX_NESTING = 16
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)")
_HASH = re.compile(r"\s--hash[= ]\s*(\w+):(\S+)")
_CONFIG_SETTING = re.compile(r"""\s(?:--config-settings[=\s]|-C)\s*((?:"[^"]*"|'[^']*'|[^\s"'])+)""")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
# kiln prefers wheels, builds without isolation from the image's torch, and checks every hash, unasked.
_ALREADY_SO = {"--prefer-binary", "--only-binary", "--require-hashes", "--no-build-isolation", "--use-pep517", "--pre"}


class Index(NamedTuple):
    url: str
    where: str
    needed: bool  # a lock file's hashes find its files on any mirror
    is_main: bool = False  # given by --index-url


class Hashed(NamedTuple):
    requirement: Requirement
    sha256s: frozenset[str]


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
            "stack.requirement", f"{where}: {requirement.name} is given by URL", "Move it to `requirements`."
        )
    return requirement


@dataclass
class ParsedRequirements:
    """What lines say beyond names and versions."""

    direct_urls: list[DirectUrl] = field(default_factory=list)
    from_source: list[str] = field(default_factory=list)  # the names after --no-binary
    hashes: list[Hashed] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    marked_projects: list[tuple[str, Marker]] = field(default_factory=list)
    read_files: list[Path] = field(default_factory=list)  # every file that lines came from
    lock_files: list[Path] = field(default_factory=list)
    made_for: list[tuple[Path, Marker]] = field(default_factory=list)  # what each of those asks of the image
    project_lock: list[str] = field(default_factory=list)  # its entries, which give way to the stack's pins
    indirect: list[str] = field(default_factory=list)  # the names among them that only other packages ask for

    def __iadd__(self, other: "ParsedRequirements") -> "ParsedRequirements":
        for name, entries in vars(other).items():
            getattr(self, name).extend(entries)
        return self


@dataclass
class Listed:
    """What the lines add to the stack: under the stack's own keys, and as `parsed`."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    wheels: list[str] = field(default_factory=list)
    parsed: ParsedRequirements = field(default_factory=ParsedRequirements)
    config_settings: dict[str, list[str]] = field(default_factory=dict)  # by package
    _read: set[tuple[str, bool]] = field(default_factory=set)

    def by_key(self) -> dict[str, list[str]]:
        return {key: getattr(self, key) for key in ("requirements", "constraints", "overrides", "projects", "wheels")}

    def add_file(self, given: Path | RequirementFile, *, constraints: bool = False, depth: int = 0) -> None:
        file = RequirementFile(str(given)) if isinstance(given, Path) else given
        path = Path(file.path)
        if depth > MAX_NESTING:
            raise BadInput(
                "stack.requirement",
                f"{path} includes itself, or files nest more than {MAX_NESTING} deep",
                "Remove the -r line that closes the loop.",
            )
        if (repr(file), constraints) not in self._read:
            if project_locks.is_one(path):
                self._add_project_lock(file)
            else:
                self._add_text(read_text(path, 8 * MIB), path, constraints, depth)
            self._read.add((repr(file), constraints))
            self.parsed.read_files.append(path)

    def add(self, line: str, folder: Path, where: str, *, constraints: bool = False, depth: int = 0) -> None:
        if settings := _CONFIG_SETTING.findall(line):
            self._add_configured(_CONFIG_SETTING.sub("", line), settings, folder, where)
            return
        hashes, line = _HASH.findall(line), _HASH.sub("", line).strip()
        if {algorithm for algorithm, _ in hashes} - {"sha256"}:
            raise BadInput("stack.requirement", f"{where}: kiln checks sha256 hashes only", "Write them as sha256.")
        sha256s, known = frozenset(digest.lower() for _, digest in hashes), len(self.requirements)
        if option := _OPTION.fullmatch(line):
            self._add_option(option[1], option[2].strip("\"'"), folder, where, depth)
        elif direct_url := direct_urls.parse(line, where):
            self._add_direct_url(direct_url, folder, where, sha256s)
        elif _is_path(line):
            self._add_path(line, folder, where, sha256s)
        elif constraints:
            self.constraints.append(str(requirement := parse(line, where)))
            self.parsed.hashes += [Hashed(requirement, sha256s)] * bool(sha256s)
        else:
            self.requirements.append(str(parse(line, where)))
        if sha256s:
            self.parsed.hashes += [Hashed(Requirement(each), sha256s) for each in self.requirements[known:]]

    def _add_configured(self, line: str, settings: list[str], folder: Path, where: str) -> None:
        requirements, projects = len(self.requirements), len(self.projects)
        self.add(line, folder, where)
        # kiln installs nothing in editable mode.
        if wanted := [each for each in (shlex.split(each)[0] for each in settings) if not each.startswith("editable")]:
            names = [Requirement(each).name for each in self.requirements[requirements:]]
            names += [_declared_name(Path(each)) for each in self.projects[projects:]]
            if not any(names):
                message = f"{where}: kiln cannot tell which package --config-settings is for"
                raise BadInput("stack.requirement", message, "Move them to `config_settings` under [build.NAME].")
            self.config_settings.setdefault(canonicalize_name(max(names)), []).extend(wanted)

    def _add_text(self, text: str, path: Path, constraints: bool = False, depth: int = 0) -> None:
        pending = ""
        for number, physical in enumerate([*text.split("\n"), ""], start=1):
            line = re.sub(r"(^|\s)#.*", "", physical)
            if line.endswith("\\"):
                pending += line[:-1]
                continue
            line, pending = (pending + line).strip(), ""
            if line:
                self.add(line, path.parent, f"{path}, line {number}", constraints=constraints, depth=depth)

    def _add_project_lock(self, file: RequirementFile) -> None:
        path, lock, known = Path(file.path), project_locks.read(file), len(self.requirements)
        for line in lock.lines:
            self.add(line, path.parent, str(path))
        entries = self.requirements[known:]
        self.overrides += lock.overrides
        names = {canonicalize_name(Requirement(line).name) for line in entries}
        self.parsed += ParsedRequirements(
            indexes=[Index(url, str(path), needed=False) for url in lock.indexes],
            lock_files=[path],
            made_for=[(path, Marker(each)) for each in lock.made_for],
            project_lock=entries,
            indirect=[] if lock.direct is None else sorted(names - lock.direct),
        )

    def _add_option(self, flag: str, value: str, folder: Path, where: str, depth: int) -> None:
        if flag in ("-r", "--requirement", "-c", "--constraint"):
            self.add_file(_included(value, folder, where), constraints=flag.lstrip("-")[0] == "c", depth=depth + 1)
        elif flag in ("-e", "--editable"):
            self.add(value if "://" in value or _is_path(value) else f"./{value}", folder, where)
        elif flag in ("-f", "--find-links") and "://" not in value:
            self.wheels.append(str(_existing(value, folder, where)))
        elif flag == "--no-binary":
            self.parsed.from_source += _names_to_build(value, where)
        elif flag in _INDEX_OPTIONS:
            direct_urls.require_readable(value, where)
            self.parsed.indexes.append(Index(value, where, needed=True, is_main=flag in ("-i", "--index-url")))
        elif flag not in _ALREADY_SO:
            about_sources = flag in ("--trusted-host", "--no-index")
            raise BadInput(
                "stack.requirement",
                f"{where}: kiln does not take {flag} from a requirements list",
                "Move it to pip's settings." if about_sources else "Remove the line.",
            )

    def _add_direct_url(self, direct_url: DirectUrl, folder: Path, where: str, sha256s: frozenset[str]) -> None:
        if direct_url.written.startswith("file:"):
            line = f"{local_path(direct_url.written)}{f' ; {direct_url.marker}' * bool(direct_url.marker)}"
            self._add_path(line, folder, where, frozenset([direct_url.sha256]) if direct_url.sha256 else sha256s)
        elif sha256s and not (direct_url.requirement or direct_url.is_git):
            if len(sha256s) > 1:
                raise BadInput("stack.requirement", f"{where}: one file has one sha256", "Keep the right --hash.")
            self.parsed.direct_urls.append(direct_url._replace(sha256=min(sha256s)))
        else:
            self.parsed.direct_urls.append(direct_url)
        self.requirements += [direct_url.requirement] if direct_url.requirement else []

    def _add_path(self, line: str, folder: Path, where: str, sha256s: frozenset[str]) -> None:
        location, semicolon, marker = (part.strip() for part in line.partition(";"))
        entry, bracket, extras = location.partition("[") if location.endswith("]") else (location, "", "")
        path, condition = _existing(entry, folder, where), f" ; {marker}" if semicolon else ""
        if sha256s and path.is_file() and path.suffix != ".whl" and sha256_of(path) not in sha256s:
            message = f"{where}: {path} has sha256 {sha256_of(path)}, which is not the one given"
            raise BadInput("lock.hash", message, "Restore the file, or correct the hash.")
        if path.suffix == ".whl":
            name, version, *_ = [*path.stem.split("-"), ""]
            self.requirements.append(str(parse(f"{name}{bracket}{extras}=={version}{condition}", where)))
            self.parsed.hashes += [Hashed(Requirement(self.requirements[-1]), sha256s)] * bool(sha256s)
            self.wheels.append(str(path.parent))
            self.parsed.direct_urls.append(DirectUrl(path.as_uri(), None, None, None, self.requirements[-1], marker))
            return
        self.projects.append(str(path))
        if applies := parse(f"project{condition}", where).marker:
            self.parsed.marked_projects.append((str(path), applies))
        if extras:
            self.requirements.append(str(parse(f"{_project_name(path, where)}[{extras}{condition}", where)))


def _names_to_build(value: str, where: str) -> list[str]:
    names = [name.strip() for name in value.split(",") if name != ":none:"]
    if ":all:" in names:
        message = f"{where}: kiln does not build every package from source"
        raise BadInput("stack.requirement", message, "Name the ones to build, as in --no-binary lxml,pillow.")
    return [canonicalize_name(parse(name, where).name) for name in names]


def _is_path(line: str) -> bool:
    entry = re.split(r"[\[;@]", line)[0].strip()
    return "://" not in line and (entry.startswith(".") or "/" in entry or entry.endswith((*SDIST_SUFFIXES, ".whl")))


def _declared_name(project: Path) -> str:
    pyproject = project / "pyproject.toml"
    return str(toml.read_toml(pyproject).get("project", {}).get("name", "")) if pyproject.is_file() else ""


def _project_name(project: Path, where: str) -> str:
    if name := _declared_name(project):
        return name
    raise BadInput(
        "stack.requirement",
        f"{where}: {project} states no name in a pyproject.toml, so its extras cannot be asked for by path",
        "List the path without them, and NAME[extra] on a line of its own.",
    )


def _included(entry: str, folder: Path, where: str) -> Path:
    if re.match("https?://", entry):
        message = f"{where}: kiln reads no requirements file from a URL, since it could change under the lock"
        raise BadInput("stack.requirement", message, "Save it beside this file, and name that copy.")
    return _existing(str(local_path(entry) or entry) if entry.startswith("file:") else entry, folder, where)


def _existing(entry: str, folder: Path, where: str) -> Path:
    path = Path(os.path.normpath(folder / entry))
    if not path.exists():
        raise BadInput(
            "stack.requirement",
            f"{where}: there is no local file or folder {entry}",
            "Paths are relative to the file that names them.",
        )
    return path
