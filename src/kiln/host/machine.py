"""Reading a machine's files and running its programs: this one's, or those of the one that an engine runs on."""

import glob
import os
import signal
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Protocol

MOST_BYTES = 256 * 1024


class Answer(NamedTuple):
    status: int | None  # None if it ran out of time
    output: str


class Files(dict[str, str]):
    """Paths that exist, with the text of those that were asked for. A device's text is its mode and group: `660 44`."""

    def matching(self, pattern: str) -> list[str]:
        return sorted(path for path in self if path.count("/") == pattern.count("/") and fnmatchcase(path, pattern))


class Machine(Protocol):
    def look(self, *, find: Sequence[str] = (), read: Sequence[str] = ()) -> Files:
        """Both take shell patterns."""

    def run(self, command: Sequence[str], seconds: float, nodes: Sequence[str]) -> Answer:
        """`nodes` are the devices that the program will open."""


class Folder:
    """A machine whose root is a folder here: `/`, or the place where a container has its host mounted."""

    def __init__(self, root: Path) -> None:
        self._prefix = str(root.resolve()).rstrip("/")

    def look(self, *, find: Sequence[str] = (), read: Sequence[str] = ()) -> Files:
        files = {path: _device_text(self._prefix + path) for path in self._paths(find)}
        for path in self._paths(read):
            with suppress(OSError), open(self._prefix + path, errors="replace") as file:
                files[path] = file.read(MOST_BYTES)
        return Files(files)

    def _paths(self, patterns: Sequence[str]) -> list[str]:
        found = (path for pattern in patterns for path in glob.glob(glob.escape(self._prefix) + pattern))
        # Under another root an absolute link cannot be followed, so only at home does a dangling one not count.
        return [path.removeprefix(self._prefix) for path in found if self._prefix or os.path.exists(path)]

    def run(self, command: Sequence[str], seconds: float, nodes: Sequence[str]) -> Answer:
        # A file, not a pipe: a program that is stuck in its driver cannot be killed, and would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    [self._prefix + command[0], *command[1:]],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                empty = os.path.isfile(path := self._prefix + command[0]) and not os.path.getsize(path)
                return Answer(126, "the file is empty" if empty else str(error.strerror))
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
            output.seek(0)
            return Answer(status, output.read(MOST_BYTES).decode(errors="replace"))


def _device_text(path: str) -> str:
    with suppress(OSError):
        if stat.S_ISCHR((facts := os.stat(path)).st_mode):
            return f"{stat.S_IMODE(facts.st_mode):o} {facts.st_gid}"
    return ""
