"""[patches]: unified diffs, read on the host so that a malformed one is refused by `kiln check`."""

import re
from pathlib import Path
from typing import Any

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from kiln.util.errors import BadInput
from kiln.util.files import MIB, read_text
from kiln.util.lfs import NOT_INSTALLED

_HEADER = re.compile(r"^(?:diff --git .*|--- .*\n\+\+\+ .*(?=\n@@ ))$", re.MULTILINE)
# A tab ends a path. With none, as in a patch that was pasted, so does the first space that is not inside a name.
_PATH = re.compile(r'(?:---|\+\+\+) +(?:".*"|[^\t]*\S(?= *\t)|.*?\.[A-Za-z]\w*(?= |$)|\S+)')

# As templates/scripts/patch.py takes it: a name, and the files that it changes.
Patch = dict[str, Any]


def read(path: Path) -> Patch:
    try:
        files = PatchSet.from_string(_HEADER.sub(_bare_paths, read_text(path, 8 * MIB).removesuffix("\n") + "\n"))
    except UnidiffParseError as error:
        raise _malformed(path, str(error).strip()) from error
    for file in files:
        if file.is_binary_file or (file.is_rename and not _is_plain_diff(file)):
            raise _malformed(path, f"it renames {file.path}, or changes it as a binary file")
    changed = [file for file in files if file or file.is_added_file or file.is_removed_file]
    if not changed:
        raise _malformed(path, "it has no hunk")
    return {"name": path.name, "files": [_changes(file, path) for file in changed]}


def _bare_paths(header: re.Match[str]) -> str:
    """unidiff takes all up to a tab for the path."""
    return "\n".join(path[0] if (path := _PATH.match(line)) else line.rstrip() for line in header[0].split("\n"))


def around_a_build(patches: list[Patch]) -> tuple[list[Patch], list[Patch]]:
    """Those for the source tree, and those that can wait for the installed package. Their order is kept."""
    count = max((number for number, patch in enumerate(patches, 1) if _needs_a_build(patch)), default=0)
    return patches[:count], patches[count:]


def _needs_a_build(patch: Patch) -> bool:
    """Whether it changes more of a source tree than the Python files that are installed as they are."""
    changed = [Path(file["path"]) for file in patch["files"] if not file["optional"]]
    return any(path.suffix not in (".py", ".pyi") or path.name == "setup.py" for path in changed)


def _is_plain_diff(file: PatchedFile) -> bool:
    """`diff -u old new` names two paths without renaming anything."""
    return "rename from" not in str(file.patch_info)


def _changes(file: PatchedFile, patch: Path) -> dict[str, Any]:
    created, deleted = file.source_file == "/dev/null", file.target_file == "/dev/null"
    name = _unquoted(file.source_file if deleted else file.target_file)
    path = Path(name[2:] if name.startswith(("a/", "b/")) else name.lstrip("/"))
    if ".." in path.parts or not path.parts:
        raise _malformed(patch, f"{name} is not a file in the package")
    hunks = [
        {
            "header": f"@@ -{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length} @@",
            "start": hunk.source_start - bool(hunk.source_length),
            "old": [line.value.rstrip("\n") for line in hunk.source_lines()],
            "new": [line.value.rstrip("\n") for line in hunk.target_lines()],
        }
        for hunk in file
    ]
    aside = next((depth for depth, part in enumerate(path.parts[:-1]) if part in NOT_INSTALLED), None)
    # A path may start with folders, such as src/, that the package lacks. tests/ is never one of them.
    depths = range(len(path.parts) if aside is None else aside + 1)
    return {
        "path": str(path),
        "places": [str(Path(*path.parts[depth:])) for depth in depths],
        "created": created,
        "deleted": deleted,
        "optional": aside is not None or path.suffix in (".md", ".rst"),
        "hunks": hunks,
    }


def _unquoted(name: str) -> str:
    """git writes a name that is not ASCII in quotes, with its bytes in octal."""
    if not name.startswith('"'):
        return name
    return name.strip('"').encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")


def _malformed(path: Path, cause: str) -> BadInput:
    return BadInput(
        "patch.invalid", f"{path} is not a patch that kiln can apply: {cause}", "Write it with `git diff --no-renames`."
    )
