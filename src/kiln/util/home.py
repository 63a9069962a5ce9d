"""KILN_HOME: where all state lives, and the file locks that let many builds share it."""

from __future__ import annotations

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
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "kiln")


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
def locked(name: str, *, shared: bool = False, waiting_for: str = "") -> Iterator[None]:
    """Hold the named lock. The kernel frees it when the process dies, so none is ever stale."""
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
    with locked("home", shared=True, waiting_for="`kiln clean` to finish"):
        yield


@contextmanager
def if_free(name: str) -> Iterator[bool]:
    """Hold the named lock only if nobody else does, and say whether that was so."""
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
