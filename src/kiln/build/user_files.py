"""[files]: which of the host's files each entry brings."""

import os
import posixpath
from fnmatch import fnmatch
from pathlib import Path

from kiln.formats.manifest import RESERVED
from kiln.stack.model import Stack
from kiln.util import dockerignore, home
from kiln.util.errors import BadInput
from kiln.util.files import tree

# Inside a folder. One that the stack names itself is taken.
_NEVER = (".env", ".env.*", ".git", ".git-credentials", ".netrc", ".pypirc", ".ssh", "kiln.toml", ".*_cache")


def of_entry(stack: Stack, target: str) -> dict[str, Path]:
    """By their names under the target; a lone file has the empty name."""
    source = Path(stack.service.files[target])
    if source.is_file():
        return {"": source}
    ignores = _ignores(stack, source)
    elsewhere = {home.root(), stack.path.with_suffix(".lock"), Path(os.environ.get("KILN_CONFIG", "")).absolute()}
    elsewhere |= {Path(model.source) for model in stack.service.models.values()}

    def skip(path: Path) -> bool:
        if path in elsewhere or any(fnmatch(path.name, name) for name in _NEVER) or (path / "pyvenv.cfg").exists():
            return True
        return any(each.excludes_all_under(path) if path.is_dir() else each.excludes(path) for each in ignores)

    found = tree(source, skip, every_link=True)
    where = f'{stack.path}: `files."{target}"`'
    if not found:
        raise BadInput("stack.value", f"{where}: {source} has no file to copy", "Check it, and .dockerignore.")
    for path in (posixpath.join(target, name) for name in found):
        if path.startswith(tuple(f"{folder}/" for folder in RESERVED)):
            raise BadInput("stack.value", f"{where}: it would write {path}", "Choose another path, such as /app.")
    return found


def _ignores(stack: Stack, source: Path) -> list[dockerignore.Dockerignore]:
    """The folder's own .dockerignore counts, and so does the one beside the stack and each of its parents."""
    named = stack.service.ignore_file
    files = {source: None} | {
        path.parent: Path(named) if named else None for path in (stack.path, *stack.identity.lineage)
    }
    return [dockerignore.read(folder, file) for folder, file in files.items() if source.is_relative_to(folder)]
