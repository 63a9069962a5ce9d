"""Local projects and sdists: which ones a stack has, and their files."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version

from kiln.stack import user_files
from kiln.stack.model import Stack
from kiln.util import files, processes, toml
from kiln.util.digests import fingerprint, sha256_of

_METADATA_FILES = (*user_files.BUILD_SETTINGS, "requirements*.txt")
_DATA = (".json", ".yaml", ".yml", ".toml", ".cfg", ".ini")


def of(stack: Stack) -> list[Path]:
    """The stack's `projects`, and each requirement that its wheel folders hold only as an sdist."""
    found = [Path(path) for path in stack.dependencies.projects]
    if not stack.dependencies.wheels:
        return found
    present = [path for folder in stack.dependencies.wheels for path in sorted(Path(folder).iterdir())]
    built = {canonicalize_name(path.name.partition("-")[0]) for path in present if path.suffix == ".whl"}
    sdists: dict[str, dict[Version, Path]] = {}
    for path in present:
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            if name not in built:
                sdists.setdefault(name, {})[version] = path
    for requirement in map(Requirement, stack.dependencies.requirements["user"]):
        versions = sdists.get(canonicalize_name(requirement.name), {})
        if allowed := list(requirement.specifier.filter(versions)):
            found.append(versions[max(allowed)])
    return list(dict.fromkeys(found))


def metadata_fingerprint(project: Path) -> list[str]:
    paths = [project] if project.is_file() else sorted(p for name in _METADATA_FILES for p in project.glob(name))
    return [files.sha256_file(path) for path in paths]


def contents(stack: Stack, project: Path) -> str:
    """A hash of all that its backend can see."""
    return fingerprint(dict(user_files.of_project(stack, project)), watched_files(stack, project))[:16]


def watched_files(stack: Stack, project: Path) -> str:
    """Hashes of what a backend most likely reads, for when it cannot be asked: offline, or without a long compile.

    Earlier releases recorded only the first.
    """
    settings = "".join(files.read_text(path) for name in user_files.BUILD_SETTINGS for path in project.glob(name))
    usual, named = [], []
    for name, path in user_files.of_project(stack, project).items():
        if path.name == "__init__.py":
            usual += re.findall(r"(?im)^.*version.*=.*", path.read_text(errors="replace"))
        elif re.search(r"(?i)version|__about__|requirement|constraint", name) or (
            path.suffix in (".txt", ".in") and path.name in settings
        ):
            usual.append(f"{name} {sha256_of(path)}")
        elif path.suffix in _DATA and path.name in settings:
            named.append(f"{name} {sha256_of(path)}")
    if re.search("scm|vcs|versioneer", settings) and shutil.which("git"):
        usual.append(processes.run(["git", "describe", "--tags", "--abbrev=0"], cwd=project).stdout)
    return files.short_hash(*usual) + files.short_hash(*named)


def env_of(stack: Stack, project: Path) -> dict[str, str]:
    """The variables under [build.NAME], as far as the name can be told without running the project's backend."""
    pyproject = project / "pyproject.toml"
    table = toml.read_toml(pyproject).get("project") if pyproject.is_file() else None
    name = table.get("name", project.name) if isinstance(table, dict) else project.name
    return stack.dependencies.build_of(canonicalize_name(str(name))).env
