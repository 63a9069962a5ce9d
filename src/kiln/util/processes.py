"""Child processes that end when kiln does, however it ends."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_GRACE_SECONDS = 10
# Reads "+ pid" and "- pid". Its input ends when kiln does, even by SIGKILL, and it then ends those that are left.
_WATCHDOG = """
while read -r sign pid; do
    if [ "$sign" = + ]; then set -- "$@" "$pid"; continue; fi
    for each do shift; [ "$each" = "$pid" ] || set -- "$@" "$each"; done
done
kill "$@"
"""


@cache
def _watchdog() -> int:
    """Not prctl in a preexec_fn: Python drops a Ctrl-C that arrives while it runs the hooks around such a fork."""
    reader, writer = os.pipe()
    quiet = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    actions = [(os.POSIX_SPAWN_DUP2, reader, 0), *quiet]
    os.posix_spawn("/bin/sh", ["sh", "-c", _WATCHDOG], {}, file_actions=actions, setpgroup=0)
    os.close(reader)
    return writer


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Run a program for the length of the block. Its own session keeps Ctrl-C for kiln to handle in order."""
    watchdog = _watchdog()
    options = {"stdin": subprocess.DEVNULL, **options}
    process = subprocess.Popen(command, text=True, errors="replace", start_new_session=True, **options)
    try:
        os.write(watchdog, b"+ %d\n" % process.pid)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        os.write(watchdog, b"- %d\n" % process.pid)


@contextmanager
def private_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder for secrets. A shell removes it once its input ends, as it does if kiln is killed."""
    folder = tempfile.mkdtemp(prefix=prefix)
    quiet = subprocess.DEVNULL
    remover = ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', folder]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield Path(folder)


def run(command: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program to its end and capture what it prints."""
    with child(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def last_error(result: subprocess.CompletedProcess[str]) -> str | None:
    """The last thing that a program said, if it failed."""
    lines = result.stderr.strip().splitlines() or [f"{result.args[0]} ended with status {result.returncode}"]
    return lines[-1] if result.returncode else None
