"""Local projects and sdists: which ones a stack has, their files, and what they require."""

import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename
from packaging.version import Version

from kiln.stack import requirements
from kiln.stack.model import Stack
from kiln.util import files, home, toml
from kiln.util.errors import BadInput, Refused

_METADATA_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
# Any other dot file may hold a secret, as .env and .netrc do, and a build context travels.
_READ_BY_BUILDS = {".gitignore", ".gitattributes", ".gitmodules", ".git_archival.txt", ".python-version", ".version"}
_WORTH_A_LINK = 8 * files.MIB
# The first setuptools that builds a wheel without asking for another package.
_DEFAULT_BUILD_REQUIRES = ["setuptools>=70.1"]


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: list[str]
    build_requires: list[str]


def of(stack: Stack) -> list[Path]:
    """The stack's `projects`, and each requirement that its wheel folders hold only as an sdist."""
    found = [Path(path) for path in stack.settings.projects]
    if not stack.settings.wheels:
        return found
    present = [path for folder in stack.settings.wheels for path in sorted(Path(folder).iterdir())]
    built = {canonicalize_name(path.name.partition("-")[0]) for path in present if path.suffix == ".whl"}
    sdists: dict[str, dict[Version, Path]] = {}
    for path in present:
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            if name not in built:
                sdists.setdefault(name, {})[version] = path
    for requirement in map(Requirement, stack.requirements["user"]):
        versions = sdists.get(canonicalize_name(requirement.name), {})
        if allowed := list(requirement.specifier.filter(versions)):
            found.append(versions[max(allowed)])
    return list(dict.fromkeys(found))


def metadata_fingerprint(project: Path) -> list[str]:
    paths = [project] if project.is_file() else sorted(p for name in _METADATA_FILES for p in project.glob(name))
    return [files.sha256_file(path) for path in paths]


def source_files(project: Path, *, tests: bool = False, without: Collection[str] = ()) -> dict[str, Path]:
    """What of a project is sent to the build: not its dot files, environments, outputs or kiln's own files."""
    if project.is_file():
        return {project.name: project}
    state, site_files = home.root(), {"kiln.toml", os.path.basename(os.environ.get("KILN_CONFIG", ""))}

    def skip(path: Path) -> bool:
        if str(path) in without:
            return True
        if path.name.startswith("."):
            return path.name not in _READ_BY_BUILDS
        if path.is_dir():
            is_output = path.parent == project and path.name in ("build", "dist") and not (tests and _has_tests(path))
            is_environment = (path / "pyvenv.cfg").exists() or path == state
            return is_output or is_environment or path.name == "node_modules" or path.suffix == ".egg-info"
        return path.name in site_files or (path.suffix == ".lock" and path.with_suffix(".toml").exists())

    return files.tree(project, skip)


def _has_tests(folder: Path) -> bool:
    return any(any(folder.rglob(pattern)) for pattern in ("test_*.py", "*_test.py"))


def read_metadata(project: Path) -> Metadata:
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(_scratch_copy(project)) if project.is_file() else project
        pyproject = folder / "pyproject.toml"
        if not pyproject.exists() and not (folder / "setup.py").exists():
            raise BadInput(
                "project.invalid",
                f"{project} has neither pyproject.toml nor setup.py",
                "List the root folder of a Python project, or an sdist, in `projects`.",
            )
        data = toml.read_toml(pyproject) if pyproject.exists() else {}
        declared = _declared(data.get("project", {}))
        if declared is None and folder == project:
            folder = cleanup.enter_context(_scratch_copy(project))
        name, version, requires = declared or _asked_of_backend(folder, project)
    build_requires = data.get("build-system", {}).get("requires", _DEFAULT_BUILD_REQUIRES)
    for line in (*requires, *build_requires):
        requirements.parse(line, str(project))
    try:
        return Metadata(
            canonicalize_name(str(name), validate=True), str(Version(str(version))), requires, build_requires
        )
    except ValueError as error:
        fix = 'Give it a name and a version that pip accepts, as in version = "0.1.dev0".'
        raise BadInput("project.invalid", f"{project}: {error}", fix) from error


def _declared(table: dict[str, Any]) -> tuple[str, str, list[str]] | None:
    if not {"name", "version"} <= table.keys() or {"dependencies", "optional-dependencies"} & {
        *table.get("dynamic", [])
    }:
        return None
    requires = list(table.get("dependencies", []))
    for extra, lines in table.get("optional-dependencies", {}).items():
        for line in lines:
            requirement, _, marker = line.partition(";")
            requires.append(f"{requirement}; {f'({marker}) and ' if marker else ''}extra == '{extra}'")
    return table["name"], table["version"], requires


def _asked_of_backend(folder: Path, project: Path) -> tuple[str, str, list[str]]:
    """Run the project's own build backend, as pip would, for metadata that it computes."""
    import build.util

    try:
        metadata = build.util.project_wheel_metadata(folder)
    except (build.BuildException, build.BuildBackendException, subprocess.CalledProcessError) as error:
        output = getattr(getattr(error, "exception", error), "output", None) or str(error).encode()
        raise Refused(
            "project.metadata",
            f"cannot read the metadata of {project}:\n{output.decode(errors='replace')[-1500:]}",
            "Declare name, version and dependencies under [project] in its pyproject.toml; "
            "then none of its code runs on the host.",
        ) from error
    return metadata["Name"], metadata["Version"], metadata.get_all("Requires-Dist") or []


@contextmanager
def _scratch_copy(project: Path) -> Iterator[Path]:
    """Backends leave files behind, so they never see the user's own folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if project.is_file():
            _unpack(project, folder)
            yield next((path for path in folder.iterdir() if path.is_dir()), folder)
            return
        for name, path in source_files(project).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (os.symlink if path.stat().st_size > _WORTH_A_LINK else shutil.copy)(path, folder / name)
        if (project / ".git").exists():
            (folder / ".git").symlink_to(project / ".git")  # for versions taken from tags
        yield folder


def _unpack(sdist: Path, folder: Path) -> None:
    try:
        if sdist.suffix == ".zip":
            with zipfile.ZipFile(sdist) as zipped:
                zipped.extractall(folder)  # zipfile keeps every member inside the folder
            return
        with tarfile.open(sdist) as archive:
            for member in archive:
                target = Path(os.path.normpath(folder / member.name))
                if not target.is_relative_to(folder):
                    raise tarfile.TarError(f"{member.name!r} leaves its folder")
                if member.isfile() and (content := archive.extractfile(member)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise BadInput("project.invalid", f"{sdist} is not a usable sdist: {error}", "Rebuild it.") from error
