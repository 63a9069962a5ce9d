"""What COPY and ADD come to in [files]."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

from kiln.formats.manifest import RESERVED
from kiln.scaffold.draft import Draft, NotCarried
from kiln.scaffold.stage import Stage
from kiln.util import dockerignore, secrets

# Where a builder stage leaves what it installed.
_PACKAGES = re.compile(r"env\b|-packages|/\.local|/install|wheel|/dist\b|/usr/local(/bin|/lib(/python[^/]*)?)?$|python")
_SECRET_FILE = re.compile(
    r"\.env(\..*)?|\.(netrc|pypirc|git-credentials|ssh|aws)|id_(rsa|ecdsa|ed25519)|pip\.conf|kiln\.toml"
)


def ignore_file(dockerfile: Path | None) -> Path | None:
    """Docker reads NAME.dockerignore, beside the Dockerfile, in place of .dockerignore."""
    own = Path(f"{dockerfile}.dockerignore").absolute()
    return own if dockerfile and own.is_file() else None


def from_context(stage: Stage, name: str, sources: list[str], target: str) -> None:
    """`name` is COPY or ADD."""
    for source in sources:
        if source.startswith(("<<", "git@")) or "://" in source:
            stage.remark(f"{name} ...", "keep that file in the project, and list it under [files] or [models]")
            continue
        try:
            paths = _in_context(stage, source)
            if name == "ADD" and any(re.search(r"\.(tar(\.\w+)?|tgz)$", path.name) for path in paths):
                raise NotCarried("kiln unpacks no archive; unpack it, and list the folder under [files]")
            for path in paths:
                _place(stage, path, target, several=len(sources) + len(paths) > 2)
        except NotCarried as reason:
            stage.remark(f"{name} {source}", str(reason))


def from_stage(stage: Stage, origin: str, other: Stage | None, sources: list[str], target: str) -> None:
    """kiln has no builder stages to fill, so it takes what the other stage was given, and what it installed."""
    for source in sources:
        path = other.on_host(posixpath.join("/", source)) if other else None
        if path:
            _place(stage, path, target, several=len(sources) > 1)
        if other and other.draft.installs and ((path and path.is_dir()) or _PACKAGES.search(source.rstrip("/"))):
            stage.draft.installs.add(other.draft.installs)
            stage.draft.remarks += other.draft.remarks
        elif not path and posixpath.basename(source) not in ("uv", "uvx"):
            advice = "another image makes it; get it through `apt`, [models], [files] or [[steps]]"
            stage.remark(f"COPY --from={origin} {source}", advice)


def _in_context(stage: Stage, source: str) -> list[Path]:
    context, relative = stage.context, posixpath.normpath(f"/{source}").lstrip("/")
    if (context / relative).exists():
        return [context / relative]
    if re.search(r"[*?\[]", relative):  # Docker lets a pattern match nothing
        return _not_ignored(stage, context.glob(re.sub(r"\*+", "*", relative)))
    raise NotCarried("there is no such file here; make it, and list it under [files]")


def _not_ignored(stage: Stage, paths: Iterable[Path]) -> list[Path]:
    """A build takes whatever [files] names, so what it would have left out of a folder must not be named."""
    ignored = dockerignore.read(stage.context, stage.ignore_file)
    sources = (
        path for path in paths if path.name not in (".git", "__pycache__") and not (path / "pyvenv.cfg").exists()
    )
    return sorted(path for path in sources if not all(map(ignored.excludes, chain([path], path.rglob("*")))))


def _place(stage: Stage, path: Path, given: str, *, several: bool) -> None:
    target, files = stage.absolute(given), stage.draft.files
    known = [*RESERVED, "/tmp", "/opt", "/srv", "/root", "/home", "/usr/bin", "/usr/local/bin", stage.draft.workdir]
    is_folder = any(f"{each}/".startswith(f"{target}/") for each in known) or any(
        each.startswith(f"{target}/") or (each == target and files[each].is_dir()) for each in files
    )
    if path.is_file() and (several or is_folder or posixpath.basename(given) in ("", ".", "..")):
        target = posixpath.join(target, path.name)
    if _SECRET_FILE.fullmatch(path.name):
        stage.remark(f"COPY {path.name}", secrets.ADVICE)
    elif any(f"{target}/".startswith(f"{folder}/") for folder in RESERVED):
        stage.remark(f"COPY to {target}", "no file of a stack may go there; choose another path")
    elif path.is_dir() and files.get(target, path) != path:  # [files] has one source for each path
        for child in _not_ignored(stage, path.iterdir()):
            _place(stage, child, posixpath.join(target, child.name), several=False)
    else:
        files.pop(target, None)  # so that the order stays that of the copies
        files[target] = path


def needed(draft: Draft) -> Iterator[tuple[str, Path]]:
    """Less the early copies that a Dockerfile makes for its cache's sake, which a folder brings again."""

    def is_brought(target: PurePosixPath, source: Path) -> bool:
        above = next((each for each in target.parents if str(each) in draft.files), None)
        return above is not None and os.path.join(draft.files[str(above)], target.relative_to(above)) == str(source)

    for target, source in draft.files.items():
        is_spent = source in draft.installs.files and not any(target in words for words in draft.steps)
        if not is_spent and not is_brought(PurePosixPath(target), source):
            yield target, source
