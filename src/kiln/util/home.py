"""KILN_HOME: where all state lives, and the mutexes that let many builds share it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiln.util import progress
from kiln.util.errors import BadInput
from kiln.util.files import short_hash

_MARK = ".made-by-kiln"


def root() -> Path:
    if chosen := os.environ.get("KILN_HOME"):
        return Path(os.path.realpath(os.path.expanduser(chosen)))
    data = user_folder("XDG_DATA_HOME", ".local/share")
    if not data.is_absolute():
        raise BadInput(
            "home.unwritable", "this user has no home folder", "Set KILN_HOME to a folder that you can write."
        )
    return data / "kiln"


def user_folder(variable: str, default: str) -> Path:
    """The folder that a variable names, else one under `~`. With no home at all, nothing is found in it."""
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}"))


def folder(*parts: str) -> Path:
    path = root().joinpath(*parts)
    try:
        with suppress(FileExistsError):
            (root() / parts[0]).mkdir(parents=True)
            (root() / parts[0] / _MARK).touch()
        path.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise BadInput(
            "home.unwritable",
            f"cannot create {path}: {error.strerror}",
            "Set KILN_HOME to a folder that you can write.",
        ) from error
    return path


def is_own(name: str) -> bool:
    """Whether kiln created this folder. KILN_HOME may be a place that had a `logs` of its own."""
    return (root() / Path(name).parts[0] / _MARK).exists()


@contextmanager
def mutex(name: str, *, shared: bool = False, waiting_for: str = "") -> Iterator[None]:
    """Hold the named mutex. The kernel frees it when the process dies, so none is ever stale."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with (folder("mutex") / name).open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting_for:
                progress.say(f"waiting for {waiting_for}")
            fcntl.flock(file, mode)
        yield


@contextmanager
def in_use() -> Iterator[None]:
    """Keep `kiln clean` out while this command relies on the home's contents."""
    with mutex("home", shared=True, waiting_for="`kiln clean` to finish"):
        yield


@contextmanager
def if_free(name: str) -> Iterator[bool]:
    """Hold the named mutex only if nobody else does, and say whether that was so."""
    with (folder("mutex") / name).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


def identity() -> str:
    """Marks what this home made in an engine that other homes may share."""
    return short_hash(str(root()))
