"""The files that the running build has looked at, each as it was just before the first look."""

from __future__ import annotations

import os
import stat
import time

# None where there is nothing; the names in a folder; the numbers by which a change to a file shows.
Mark = list[str] | list[int] | None

_SECOND = 10**9
_COARSEST_TICK = 2 * _SECOND

_marks: dict[str, Mark] | None = None


def mark(path: str) -> Mark:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return sorted(name for name in os.listdir(path) if name != "__pycache__")
    except OSError:
        return None
    # Any write moves ctime, and unlike mtime no program can set it back.
    numbers = [status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    # Where times are whole seconds, a file this young can change again unseen. So its mark matches no other.
    if status.st_ctime_ns % _SECOND == 0 and time.time_ns() - status.st_ctime_ns < _COARSEST_TICK:
        numbers.append(time.time_ns())
    return numbers


def start() -> None:
    global _marks
    _marks = {}


def note(*paths: str | os.PathLike[str]) -> None:
    """Call it before looking, so that an edit made during the build shows as a change."""
    if _marks is not None:
        for path in (os.fspath(each) for each in paths):
            if path not in _marks:
                _marks[path] = mark(path)


def rewritten(path: os.PathLike[str]) -> None:
    """What kiln itself writes, such as a lock, is no change."""
    if _marks and os.fspath(path) in _marks:
        _marks[os.fspath(path)] = mark(os.fspath(path))


def give_up() -> None:
    """The build depends on something that a receipt cannot check, and so gets none."""
    global _marks
    _marks = None


def marks() -> dict[str, Mark] | None:
    return _marks
