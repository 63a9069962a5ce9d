"""Git LFS pointers, which a clone has in place of the large files that it has not pulled."""

from pathlib import Path

from kiln.util.errors import BadInput

# A repository has these too, and no wheel does.
NOT_INSTALLED = ("test", "tests", "doc", "docs", "examples", "benchmarks", ".github")
_START, _MAX_SIZE = b"version https://git-lfs.github.com/spec/v1", 1024  # git-lfs, docs/spec.md


def is_pointer(path: Path) -> bool:
    return path.is_file() and len(_START) < path.stat().st_size < _MAX_SIZE and path.read_bytes().startswith(_START)


def require_none_in_source(tree: Path, label: str) -> None:
    for path in tree.rglob("*"):
        name = path.relative_to(tree)
        if name.parts[0] not in (".git", *NOT_INSTALLED) and is_pointer(path):
            fix = "Require a wheel of it. Or clone it with Git LFS, and list that folder under `projects`."
            raise BadInput("source.lfs", f"{label} keeps {name} in Git LFS, which kiln does not fetch", fix)
