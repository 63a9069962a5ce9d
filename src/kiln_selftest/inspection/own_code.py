"""The code that the stack's author wrote, as opposed to the libraries that it uses."""

import ast
import os
import re
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from kiln_selftest.inspection import installed, modules
from kiln_selftest.manifest import Manifest

_LIBRARY = re.compile(r"^<|/(site|dist)-packages/|/lib/python3[.\d]*/|^/opt/kiln/|\.pyx$")
_SCRIPT = re.compile(r"/bin/[^/.]+$")  # the launcher of a console script
_WORD = re.compile(r"[\w./-]+")
_LONGEST_SCRIPT = 1 << 16


class OwnCode:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def holds(self, path: str) -> bool:
        return not (_LIBRARY.search(path) or _SCRIPT.search(path)) or os.path.realpath(path) in self._of_projects

    def has_module(self, name: str) -> bool:
        """Wherever it lies, since code may add any of its folders to sys.path."""
        return name in self._by_name

    def imports(self, module: str) -> bool:
        """Whether any of the files does, in use or not, since an image with no command may run any."""
        last = module.rpartition(".")[2].encode()
        naming = (path for path in self._files if os.access(path, os.R_OK) and last in Path(path).read_bytes())
        return any(module in _imported_by(_parsed(path), path) for path in naming)

    @cached_property
    def in_use(self) -> dict[str, ast.Module]:
        """The files that the image's command names, and those that they import, at once or inside a function."""
        names = (word.removesuffix(".py").replace("/", ".").strip(".") for word in _words_of(self._manifest.starts))
        queue = [path for name in names for path in self._by_name.get(name, ())]
        if not queue and self._manifest.serve.get("default"):  # as with `bentoml serve`, which finds service.py itself
            queue = [path for path in self._files if not any(map(modules.is_stray, _parts_of(path)[-2:]))]
        trees: dict[str, ast.Module] = {}
        for path in queue:
            if path not in trees and path.endswith(".py"):
                trees[path] = tree = _parsed(path)
                queue += [file for name in _imported_by(tree, path) for file in self._by_name.get(name, ())]
        return trees

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Each file under every dotted name that could mean it. A folder with no __init__.py has a name and no file."""
        found: dict[str, list[str]] = defaultdict(list)
        for path in self._files:
            parts = _parts_of(path)
            for start, part in enumerate(parts):
                found.setdefault(part, [])
                found[".".join(parts[start:])].append(path)
        return found

    @cached_property
    def _files(self) -> list[str]:
        below = (
            os.path.join(folder, name)
            for target in self._manifest.files
            for folder, _, names in os.walk(target)
            for name in names
        )
        copied = (path for path in (*self._manifest.files, *below) if path.endswith((".py", ".so")))
        return sorted({*filter(self.holds, copied), *self._of_projects})

    @cached_property
    def _of_projects(self) -> set[str]:
        packages = filter(None, map(installed.packages().get, self._manifest.projects))
        return {file.path for package in packages for file in package.files if file.path.endswith(".py")}


def _parts_of(path: str) -> list[str]:
    *folders, name = path.strip("/").split("/")
    return folders if name == "__init__.py" else [*folders, name.partition(".")[0]]


def _words_of(command: list[str]) -> Iterator[str]:
    """With those of its start script or launcher."""
    for word in _WORD.findall(" ".join(command)):
        yield word
        with suppress(OSError):
            path = Path(shutil.which(word) or word)
            if path.is_file() and path.suffix != ".py" and path.stat().st_size < _LONGEST_SCRIPT:
                is_script = path.name != "kiln-init" and b"\0" not in (text := path.read_bytes())
                yield from _WORD.findall(os.fsdecode(text)) if is_script else ()


def _parsed(path: str) -> ast.Module:
    with suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(Path(path).read_bytes())
    return ast.Module([], [])


def _imported_by(tree: ast.Module, path: str) -> Iterator[str]:
    """Each module that a statement may load, and the packages above it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            relative = path.strip("/").split("/")[: -node.level] if isinstance(node, ast.ImportFrom) else []
            origin = [*relative, *filter(None, [getattr(node, "module", None)])]
            for parts in (".".join([*origin, alias.name]).split(".") for alias in node.names):
                yield from (".".join(parts[:end]) for end in range(max(len(relative), 1), len(parts) + 1))
