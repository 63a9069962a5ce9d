"""The name, version and requirements of a source tree: from its files where they say, else from its build backend."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.parser import BytesHeaderParser
from importlib.metadata import PathDistribution
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name
from packaging.version import Version

from kiln.resolver import backend, projects
from kiln.site.config import Site
from kiln.stack import direct_urls, requirements, user_files
from kiln.stack.model import Stack
from kiln.util import home, toml
from kiln.util.errors import BadInput
from kiln.util.files import MIB, short_hash, write_atomically

# The first setuptools that builds a wheel by itself, up to the last that has the pkg_resources of old setup scripts.
_DEFAULT_BUILD_REQUIRES = ["setuptools>=70.1,<82"]
_WORTH_A_LINK = 8 * MIB


class Metadata(msgspec.Struct, frozen=True):
    name: str
    version: str
    requires: list[str]
    build_requires: list[str] = []
    computed: bool = False  # by running the source's own code
    built: bool = False  # and that in the image, with no git history to take a version from


class _ProjectTable(msgspec.Struct, rename="kebab"):
    name: str | None = None
    version: str | None = None
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _BuildSystem(msgspec.Struct):
    requires: list[str] = msgspec.field(default_factory=_DEFAULT_BUILD_REQUIRES.copy)


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _ProjectTable = msgspec.field(default_factory=_ProjectTable)
    build_system: _BuildSystem = msgspec.field(default_factory=_BuildSystem)


# Builds the source on the image's torch, given its build requirements, and returns the wheel's METADATA.
InImage = Callable[[list[str]], bytes]


class NeedsImage(Exception):
    """Its backend imports torch, and the caller has no image to run it in."""


def of_project(stack: Stack, project: Path, site: Site, in_image: InImage | None) -> Metadata:
    """A folder of the user's. Backends leave files behind, so they get a copy."""
    env = projects.env_of(stack, project)
    if _declared(_pyproject(project, str(project)).project):
        return of_tree(project, str(project), site, env, in_image)

    def ask() -> Metadata:
        with scratch_copy(stack, project) as folder:
            return of_tree(folder, str(project), site, env, in_image)

    return remembered([str(project), projects.contents(stack, project), repr(env)], ask)


def of_tree(folder: Path, label: str, site: Site, env: dict[str, str], in_image: InImage | None) -> Metadata:
    pyproject = _pyproject(folder, label)
    build_requires = _with_implied_tools(pyproject.build_system.requires)
    if (found := _declared(pyproject.project) or _as_packed(folder, has_variables=bool(env))) is None:
        if not _imports_torch(folder, build_requires):
            found = replace(parse(backend.ask(folder, label, site, env)), computed=True)
        elif in_image:
            found = replace(parse(in_image(build_requires)), computed=True, built=True)
        else:
            raise NeedsImage
    for line in (*found.requires, *build_requires):
        direct_urls.parse(line, label) or requirements.parse(line, label)
    try:
        name, version = canonicalize_name(str(found.name), validate=True), str(Version(str(found.version)))
    except ValueError as error:
        fix = 'Give it a name and a version that pip accepts, as in version = "0.1.dev0".'
        raise BadInput("project.invalid", f"{label}: {error}", fix) from error
    return replace(found, name=name, version=version, build_requires=build_requires)


def parse(document: bytes) -> Metadata:
    fields = BytesHeaderParser().parsebytes(document)
    return Metadata(
        fields["Name"], fields["Version"], [" ".join(line.split()) for line in fields.get_all("Requires-Dist", [])]
    )


def remembered(key: list[str], read: Callable[[], Metadata]) -> Metadata:
    path = home.folder("cache", "metadata") / f"{short_hash(*key)}.json"
    if not path.exists():
        write_atomically(path, msgspec.json.encode(read()))
    return msgspec.json.decode(path.read_bytes(), type=Metadata)


@contextmanager
def scratch_copy(stack: Stack, project: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, path in user_files.of_project(stack, project).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (os.symlink if path.stat().st_size > _WORTH_A_LINK else shutil.copy)(path, folder / name)
        if (project / ".git").exists():
            (folder / ".git").symlink_to(project / ".git")  # for versions taken from tags
        yield folder


def _pyproject(folder: Path, label: str) -> _Pyproject:
    if (path := folder / "pyproject.toml").exists():
        try:
            return msgspec.convert(toml.read_toml(path), _Pyproject)
        except msgspec.ValidationError as error:
            raise BadInput("project.invalid", f"{label}: pyproject.toml: {error}", "Correct it.") from error
    if not (folder / "setup.py").exists():
        message = f"{label} has neither pyproject.toml nor setup.py"
        raise BadInput("project.invalid", message, "Name the root of a Python project; in a URL, with #subdirectory=.")
    return _Pyproject()


def _with_implied_tools(declared: list[str]) -> list[str]:
    """The programs that a backend would ask for only once it runs."""
    text = " ".join(declared).replace("_", "-")
    backends = {"cmake": "scikit-build", "ninja": "scikit-build|meson-python"}
    return [*declared, *(tool for tool, pattern in backends.items() if re.search(pattern, text))]


def _imports_torch(folder: Path, build_requires: list[str]) -> bool:
    script = (folder / "setup.py").read_text(errors="replace") if (folder / "setup.py").exists() else ""
    return bool(re.search(r"(?m)^\s*(import|from) torch", script)) or any(
        re.match(r"torch\b", line) for line in build_requires
    )


def _declared(table: _ProjectTable) -> Metadata | None:
    if table.name is None or table.version is None or {"dependencies", "optional-dependencies"} & {*table.dynamic}:
        return None
    optional = table.optional_dependencies.items()
    extras = [_only_if(line, f"extra == '{extra}'") for extra, lines in optional for line in lines]
    return Metadata(table.name, table.version, [*table.dependencies, *extras])


def _as_packed(folder: Path, *, has_variables: bool) -> Metadata | None:
    """What an sdist's maker recorded. The self-test checks it against the wheel that is built."""
    if not (folder / "PKG-INFO").is_file():
        return None
    document = (folder / "PKG-INFO").read_bytes()
    found = parse(document)
    if re.match(rb"Metadata-Version: 2\.[2-9]", document) and b"dynamic: requires-dist" not in document.lower():
        return found
    if has_variables:  # they may choose other requirements than its maker's did, as vLLM's target device does
        return None
    if found.requires:
        return found
    egg_info = next(folder.glob("**/*.egg-info"), None)
    return replace(found, requires=PathDistribution(egg_info).requires or []) if egg_info else None


def _only_if(line: str, condition: str) -> str:
    requirement, _, marker = line.partition(";")
    return f"{requirement.strip()} ; {f'({marker.strip()}) and ' if marker else ''}{condition}"
