"""What COPY and ADD come to in [files]."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath

from kiln.formats.manifest import RESERVED
from kiln.scaffold import shell
from kiln.scaffold.dockerfile import Instruction
from kiln.scaffold.draft import SECRET_ADVICE, Draft, Missing
from kiln.util import dockerignore

# Where a builder stage leaves what it installed.
_PACKAGES = re.compile(r"env\b|-packages|/\.local|/install|wheel|/dist\b|/usr/local(/bin|/lib(/python[^/]*)?)?$|python")
_SECRET_FILE = re.compile(
    r"\.env(\..*)?|\.(netrc|pypirc|git-credentials|ssh|aws)|id_(rsa|ecdsa|ed25519)|pip\.conf|kiln\.toml"
)
_DEBIAN_PROGRAMS = {"ffmpeg": "ffmpeg", "ffprobe": "ffmpeg"}  # which Dockerfiles often take from a static build
_FLAG_ADVICE = {
    "chown": "Files belong to root, and all can read them. A server writes only to /tmp.",
    "chmod": "A file is executable in the image if it is here.",
    "exclude": "[files] names only the rest. A new file stays out of a named folder if .dockerignore has it.",
}


def ignore_file(dockerfile: Path | None) -> Path | None:
    """Docker reads NAME.dockerignore, beside the Dockerfile, in place of .dockerignore."""
    own = Path(f"{dockerfile}.dockerignore").absolute()
    return own if dockerfile and own.is_file() else None


def carry(draft: Draft, instruction: Instruction, words: list[str], stages: dict[str, Draft]) -> None:
    *sources, target = words or [""]
    flags = dict(instruction.flags)
    if not sources or "parents" in flags or any(each.startswith(("<<", "git@")) or "://" in each for each in sources):
        raise Missing("List what it brings under [files] or [models], which take a file, a folder or a URL.")
    excluded = [pattern for flag, pattern in instruction.flags if flag == "exclude"]
    origin = "".join(shell.words(flags.get("from", ""), draft.variables))
    for source in sources:
        try:
            paths = _from_stage(draft, stages.get(origin.lower()), source) if origin else _in_context(draft, source)
            if instruction.name == "ADD" and any(re.search(r"\.(tar(\.\w+)?|tgz)$", path.name) for path in paths):
                raise Missing("Unpack it, and list the folder under [files].")
            for path in paths:
                rules = dockerignore.of_lines(path if path.is_dir() else path.parent, excluded, "--exclude")
                place(draft, path, target, rules.excludes, several=len(sources) + len(paths) > 2)
        except Missing as reason:
            draft.remark(f"{instruction.name}{f' --from={origin}' * bool(origin)} {source}", reason)
    for flag in sorted(flags.keys() & _FLAG_ADVICE):
        draft.remark(f"--{flag}", _FLAG_ADVICE[flag])


def _from_stage(draft: Draft, other: Draft | None, source: str) -> list[Path]:
    """kiln has no builder stages to fill, so it takes what the other stage was given, and what it installed."""
    path = other.on_host(posixpath.join("/", source)) if other else None
    if other and other.installs and ((path and path.is_dir()) or _PACKAGES.search(source.rstrip("/"))):
        draft.installs.add(other.installs)
        draft.remarks += other.remarks
    elif not path and (package := _DEBIAN_PROGRAMS.get(name := posixpath.basename(source))):
        draft.apt.append(package)
        draft.remark(f"another image's {name}", "Debian's takes its place, under `apt`.")
    elif not path and name not in ("uv", "uvx"):
        ways = "A program goes in `apt`, a model in [models] with this `path`, and a download in [files]"
        raise Missing(f"Another image makes it. {ways}.")
    return [path] if path else []


def _in_context(draft: Draft, source: str) -> list[Path]:
    relative = posixpath.normpath(f"/{source}").lstrip("/")
    if (draft.context / relative).exists():
        return [draft.context / relative]
    if re.search(r"[*?\[]", relative):  # Docker lets a pattern match nothing
        return not_ignored(draft, draft.context.glob(re.sub(r"\*+", "*", relative)))
    raise Missing("There is no such file here. Make it, and list it under [files].")


def not_ignored(draft: Draft, paths: Iterable[Path]) -> list[Path]:
    """A build takes whatever [files] names, so what it would have left out of a folder must not be named."""
    ignored = dockerignore.read(draft.context, draft.ignore_file)
    own = (path for path in paths if path.name not in (".git", "__pycache__") and not (path / "pyvenv.cfg").exists())
    return sorted(path for path in own if not all(map(ignored.excludes, filter(Path.is_file, _tree(path)))))


def place(draft: Draft, path: Path, given: str, leave_out: Callable[[Path], bool], *, several: bool = False) -> None:
    """An entry of [files] is one whole source, so a folder that loses a file or shares its target is split."""
    target, files = draft.absolute(given), draft.files
    known = [*RESERVED, "/tmp", "/opt", "/srv", "/root", "/home", "/usr/bin", "/usr/local/bin", draft.workdir]
    is_folder = any(f"{each}/".startswith(f"{target}/") for each in known) or any(
        each.startswith(f"{target}/") or (each == target and files[each].is_dir()) for each in files
    )
    if path.is_file() and (several or is_folder or posixpath.basename(given) in ("", ".", "..")):
        target = posixpath.join(target, path.name)
    if leave_out(path):
        return
    if _SECRET_FILE.fullmatch(path.name):
        draft.remark(f"COPY {path.name}", SECRET_ADVICE)
    elif any(f"{target}/".startswith(f"{folder}/") for folder in RESERVED):
        draft.remark(f"COPY to {target}", Missing("No file of a stack may go there. Choose another path."))
    elif path.is_dir() and (files.get(target, path) != path or any(map(leave_out, _tree(path)))):
        for child in not_ignored(draft, path.iterdir()):
            place(draft, child, posixpath.join(target, child.name), leave_out)
    else:
        files.pop(target, None)  # so that the order stays that of the copies
        files[target] = path


def _tree(path: Path) -> Iterator[Path]:
    return chain([path], path.rglob("*"))


def needed(draft: Draft) -> Iterator[tuple[str, Path]]:
    """Less the early copies that a Dockerfile makes for its cache's sake, which a folder brings again."""

    def is_brought(target: PurePosixPath, source: Path) -> bool:
        above = next((each for each in target.parents if str(each) in draft.files), None)
        return above is not None and os.path.join(draft.files[str(above)], target.relative_to(above)) == str(source)

    for target, source in draft.files.items():
        is_spent = source in draft.installs.files and not any(target in words for words in draft.steps)
        if not is_spent and not is_brought(PurePosixPath(target), source):
            yield target, source
