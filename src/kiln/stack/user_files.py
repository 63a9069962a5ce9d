"""Which of the host's files go with a [files] entry, a project, a tests folder and a model folder."""

import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from kiln.formats.manifest import RESERVED
from kiln.stack.model import Stack
from kiln.stack.service import Model
from kiln.util import dockerignore
from kiln.util.errors import BadInput
from kiln.util.selection import Policy, select_files, usable

BUILD_SETTINGS = ("pyproject.toml", "setup.py", "setup.cfg")
# The other dot files at the top of a project belong to its developers' tools.
_READ_BY_BUILDS = {".gitignore", ".gitattributes", ".gitmodules", ".git_archival.txt", ".python-version", ".version"}
_BESIDE_A_STACK = (".lock", ".answers")  # a build writes them
# Ignore files often list these, and a backend stops without them.
_DESCRIPTIONS = ("README*", "LICEN[CS]E*")
_SETUPTOOLS_SECTION = re.compile(rb"\[(metadata|options|build|bdist|egg_info|install)")


def of_entry(stack: Stack, target: str) -> dict[str, Path]:
    """By their names under the target. A lone file, or an empty folder, has the empty name."""
    source = Path(stack.service.files[target])
    if source.is_file() or not any(source.iterdir()):
        return {"": usable(source, source)}
    elsewhere = {*map(stack.path.with_suffix, _BESIDE_A_STACK), *_model_folders(stack)}
    policy = Policy(
        _ignores(stack, source), elsewhere.__contains__, _named_targets(stack), _chain(stack), empty_folders=True
    )
    found, where = select_files(source, policy), f'{stack.path}: `files."{target}"`'
    if not found:
        raise BadInput("stack.value", f"{where}: {source} has no file to copy", "Check it, and .dockerignore.")
    for path in (posixpath.join(target, name) for name in found):
        if path.startswith(tuple(f"{folder}/" for folder in RESERVED)):
            raise BadInput("stack.value", f"{where}: it would write {path}", "Choose another path, such as /app.")
    return found


def of_project(stack: Stack, project: Path) -> dict[str, Path]:
    if project.is_file():
        return {project.name: project}
    ignores, models = [each.keeping(project, _DESCRIPTIONS) for each in _ignores(stack, project)], _model_folders(stack)

    def skip(path: Path) -> bool:
        return path in models or _is_not_source(path, project)

    found = select_files(project, Policy(ignores, skip, _named_targets(stack), _chain(stack)))
    for path in (project / name for name in BUILD_SETTINGS if name not in found and (project / name).exists()):
        if path.name == "setup.cfg" and not _SETUPTOOLS_SECTION.search(path.read_bytes()):
            continue  # it holds only linters' settings
        if any(each.excludes(path) for each in ignores):
            cause, fix = ".dockerignore leaves it out", "Take it and the project's code back, with ! lines."
        else:
            cause, fix = "a URL in it has a login", "Give the login through kiln.toml, ~/.netrc or git's helper."
        raise BadInput("project.invalid", f"{path} is needed to build the project, and {cause}", fix)
    return found


def of_tests(stack: Stack, folder: Path) -> dict[str, Path]:
    """No test is ever left out, since the image would then pass without it."""
    named = _named_targets(stack)

    def may_follow(target: Path) -> bool:
        return named(target) or target.suffix == ".py" or any(target.rglob("*.py"))

    def skip(path: Path) -> bool:
        if path.is_symlink() and path.is_dir() and not may_follow(path.resolve()):
            return True  # more likely a disk of models than shared code
        return _is_not_source(path, folder) and not (path.name in ("build", "dist") and _tests_in(path))

    needed = [folder, *_tests_in(folder)]
    ignores = [each.without_rules_for(needed) for each in _ignores(stack, folder)]
    return select_files(folder, Policy(ignores, skip, may_follow, _chain(stack)))


def of_model(stack: Stack, model: Model) -> dict[str, Path]:
    """Dot files stay behind: a download leaves its cache there, and a clone its history."""
    folder, named = Path(model.source), _named_targets(stack)
    if folder.is_file():
        return {folder.name: folder}
    # A snapshot in the hub's cache is made of links to that cache's blobs.
    caches = [above.parents[1] for above in folder.resolve().parents if above.match("models--*/snapshots")]

    def may_follow(target: Path) -> bool:
        return named(target) or ("blobs" in target.parts and any(map(target.is_relative_to, caches)))

    def skip(path: Path) -> bool:
        is_chosen = not model.files or any(fnmatch(str(path.relative_to(folder)), each) for each in model.files)
        return path.name.startswith(".") or not (is_chosen or path.is_dir())

    # Only the folder's own ignore file counts: one above it is there to keep models out.
    return select_files(folder, Policy([dockerignore.read(folder)], skip, may_follow))


def _is_not_source(path: Path, root: Path) -> bool:
    if path.parent == root and path.name.startswith("."):
        return path.name not in _READ_BY_BUILDS
    if path.is_dir():
        is_output = path.parent == root and path.name in ("build", "dist")
        return is_output or path.name == "node_modules" or path.suffix == ".egg-info"
    return path.suffix in _BESIDE_A_STACK and path.with_suffix(".toml").exists()


def _tests_in(folder: Path) -> list[Path]:
    return [*folder.rglob("test_*.py"), *folder.rglob("*_test.py"), *folder.glob("conftest.py")]


def _chain(stack: Stack) -> list[Path]:
    return [stack.path, *stack.identity.lineage]


def _model_folders(stack: Stack) -> set[Path]:
    return {Path(model.source) for model in stack.service.models.values()}


def _named_targets(stack: Stack) -> Callable[[Path], bool]:
    named = [Path(each).resolve() for each in stack.service.follow_links]
    return lambda target: any(map(target.is_relative_to, named))


def _ignores(stack: Stack, source: Path) -> list[dockerignore.Dockerignore]:
    """The folder's own .dockerignore counts, and so does the one beside the stack and each of its parents."""
    named = stack.service.ignore_file
    files = {source: None} | {path.parent: Path(named) if named else None for path in _chain(stack)}
    return [dockerignore.read(folder, file) for folder, file in files.items() if source.is_relative_to(folder)]
