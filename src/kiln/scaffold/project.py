"""What a folder's own files say of the Python project in it."""

import re
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from kiln.scaffold.draft import Installs, Missing
from kiln.scaffold.routes import Routes
from kiln.util import toml
from kiln.util.errors import BadInput
from kiln.util.files import read_text

LOCKS = ("uv.lock", "poetry.lock", "pylock.toml")
_LISTS = ("requirements.txt", *(f"requirements/{name}.txt" for name in ("production", "prod", "base")))
UNREAD = {
    "pdm.lock": "pdm export --prod -o requirements.txt",
    "Pipfile": "pipenv requirements > requirements.txt",
    "environment.yml": "pip freeze > requirements.txt",
}
# What a checkout holds for people and for tools, and no server reads.
_NOT_FOR_RUNNING = re.compile(
    r"\.(git.*|env.*|.*ignore|.*_cache|flake8|pre-commit.*)|tests?|docs?|(README|CHANGELOG|LICEN[CS]E|MANIFEST).*"
    r"|.*(Dockerfile.*|\.lock|\.egg-info)|(docker-)?compose\..*|pyproject\.toml|setup\.(py|cfg)|tox\.ini|mkdocs\.yml"
)


class _Declared(msgspec.Struct, rename="kebab"):
    name: str = ""
    description: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    scripts: dict[str, str] = {}


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Declared = msgspec.field(default_factory=_Declared)
    build_system: dict[str, Any] = {}
    tool: dict[str, dict[str, Any]] = {}


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "pyproject.toml"
        try:
            self._file = msgspec.convert(toml.read_toml(self._path) if self._path.exists() else {}, _Pyproject)
            self.declared = self._file.project
            self.pythons = SpecifierSet(self.declared.requires_python)
        except (msgspec.ValidationError, InvalidSpecifier) as error:
            raise BadInput("project.invalid", f"{self._path}: {error}", "Correct it.") from error

    @property
    def name(self) -> str:
        """Empty if only its setup.py knows it."""
        return canonicalize_name(self.declared.name or str(self._file.tool.get("poetry", {}).get("name", "")))

    @cached_property
    def is_package(self) -> bool:
        """Whether it is meant to be built into a wheel. Many a pyproject.toml only lists what some scripts need."""
        tools = self._file.tool
        stated = tools.get("uv", {}).get("package", tools.get("poetry", {}).get("package-mode"))
        if stated is not None:
            return bool(stated)
        is_laid_out = self.declared.name and (self.declared.scripts or (self.folder / "src").is_dir())
        return bool(self._file.build_system or is_laid_out or (self.folder / "setup.py").is_file())

    @property
    def preferred_python(self) -> str | None:
        file = self.folder / ".python-version"
        found = re.search(r"(?m)^[^#\n]*?\b(3\.\d+)", read_text(file)) if file.is_file() else None
        return found[1] if found else None

    def installs(self, extras: Collection[str] = (), *, itself: bool = True) -> Installs:
        """As its own tools would install it."""
        lock = self._first_of(LOCKS)
        found = Installs(files=lock or self._first_of(_LISTS), lock_extras=list(extras) if lock else [])
        if itself and self.is_package:
            found.add(self.as_wheel(extras))
        elif not lock:
            found.requirements = [*self.declared.dependencies, *self.needed_for(extras)]
        return found

    def as_wheel(self, extras: Collection[str]) -> Installs:
        if extras and not self.name:
            raise Missing("Add NAME[EXTRA] to `requirements`, and the project's folder to `projects`.")
        return Installs([f"{self.name}[{','.join(extras)}]"] if extras else [], projects=[self.folder])

    def needed_for(self, extras: Collection[str]) -> list[str]:
        wanted, offered = set(map(canonicalize_name, extras)), self.declared.optional_dependencies
        return [line for extra, lines in offered.items() if canonicalize_name(extra) in wanted for line in lines]

    def is_spare(self, path: Path) -> bool:
        """Whether an image that has the project's wheel is better without this part of its folder."""
        modules = [self.name.replace("-", "_"), *(re.split("[.:]", each)[0] for each in self.declared.scripts.values())]
        modules += [each.get("include") for each in self._file.tool.get("poetry", {}).get("packages", [])]
        is_code = path.name.removesuffix(".py") in ("src", *modules)
        return path.parent == self.folder and (is_code or bool(_NOT_FOR_RUNNING.fullmatch(path.name)))

    @cached_property
    def modules(self) -> dict[str, str]:
        """The text of each module near the top, where an app is made."""
        root, found = self.folder / "src" if self.is_package and (self.folder / "src").is_dir() else self.folder, {}
        for path in sorted([*root.glob("*.py"), *root.glob("*/*.py"), *root.glob("*/*/*.py")]):
            parts = path.relative_to(root).with_suffix("").parts
            is_own = not re.match(r"tests?\b|test_|conftest|examples?$|docs?$|build$|\.?venv$", parts[0])
            if is_own and all(map(str.isidentifier, parts)) and path.is_file():
                found[".".join(parts).removesuffix(".__init__")] = path.read_text("utf-8-sig", "replace")
        return found

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.modules)

    def _first_of(self, names: tuple[str, ...]) -> list[Path]:
        return [self.folder / name for name in names if (self.folder / name).is_file()][:1]
