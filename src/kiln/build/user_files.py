"""[files]: which of the host's files each entry brings."""

import os
import posixpath
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from kiln.formats.manifest import RESERVED
from kiln.stack.model import Stack
from kiln.util import home
from kiln.util.errors import BadInput
from kiln.util.files import read_text, tree

# Inside a folder. One that the stack names itself is taken.
_NEVER = (".env", ".env.*", ".git", ".git-credentials", ".netrc", ".pypirc", ".ssh", "kiln.toml", ".*_cache")


def of_entry(stack: Stack, target: str) -> dict[str, Path]:
    """By their names under the target; a lone file has the empty name."""
    source = Path(stack.files[target])
    if source.is_file():
        return {"": source}
    # The folder's own .dockerignore counts, and so does the one beside the stack.
    matchers = {folder: dockerignore(folder) for folder in (stack.path.parent, source) if source.is_relative_to(folder)}
    elsewhere = {home.root(), stack.path.with_suffix(".lock"), Path(os.environ.get("KILN_CONFIG", "")).absolute()}
    elsewhere |= {Path(model.source) for model in stack.models.values()}

    def skip(path: Path) -> bool:
        if path in elsewhere or any(fnmatch(path.name, name) for name in _NEVER) or (path / "pyvenv.cfg").exists():
            return True
        return any(
            matcher.match_file(path.relative_to(folder))
            for folder, matcher in matchers.items()
            if not (
                path.is_dir() and any(each.include is False for each in matcher.patterns)
            )  # a `!` may take part back
        )

    found = tree(source, skip, every_link=True)
    where = f'{stack.path}: `files."{target}"`'
    if not found:
        raise BadInput("stack.value", f"{where}: {source} has no file to copy", "Check it, and .dockerignore.")
    for path in (posixpath.join(target, name) for name in found):
        if path.startswith(tuple(f"{folder}/" for folder in RESERVED)):
            raise BadInput("stack.value", f"{where}: it would write {path}", "Choose another path, such as /app.")
    return found


def dockerignore(folder: Path) -> PathSpec[Any]:
    """Docker's patterns are git's, except that each starts at the top of the folder."""
    file = folder / ".dockerignore"
    lines = [line.strip() for line in read_text(file).splitlines()] if file.is_file() else []
    rules = (re.match(r"(!?)\s*(.*)", line) for line in lines if line and not line.startswith("#"))
    return PathSpec.from_lines(
        "gitignore", [f"{rule[1]}/{posixpath.normpath(rule[2]).lstrip('/')}" for rule in rules if rule]
    )
