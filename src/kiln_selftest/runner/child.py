"""A child process that may crash, hang or leave descendants behind."""

import contextlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

from kiln_selftest import explain

_POLL_SECONDS = 0.1
_MOST_STRETCH = 4
_LONGEST_OUTPUT = 1 << 16


class Stopped(Exception):
    """The run was interrupted."""


def _overload() -> float:
    """By how much to stretch a time limit: on an overloaded host, a slow check is not a hung one."""
    try:
        return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), _MOST_STRETCH)
    except OSError:
        return 1


class Child:
    """A process of ours that prints one JSON object a line. It ends, with its descendants, on exit."""

    def __init__(
        self, command: list[str], env: dict[str, str], folder: Path, stop: threading.Event, **options: Any
    ) -> None:
        """`options` are Popen's. The process works in `folder` unless they say otherwise."""
        self._log = (folder / "output.log").open("a+b")  # and stays readable, whoever clears /tmp
        self._stop = stop
        self.hung = False
        try:
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,
                **{"cwd": folder, **options},
            )
        except OSError:
            self._log.close()
            raise

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a call into a driver may never return
            self._process.wait(timeout=5)
        assert self._process.stdout
        self._process.stdout.close()
        self._log.close()

    def events(self, time_limit: Callable[[], float]) -> Iterator[dict[str, Any]]:
        """Yield until the process ends, or is silent for longer than `time_limit()` seconds."""
        assert self._process.stdout
        pipe, unread = self._process.stdout.fileno(), b""
        last_heard = time.monotonic()
        while not self._stop.is_set():
            # End of file proves nothing either way: a forked descendant may hold the pipe open.
            ended = self._process.poll() is not None
            ready = select.select([pipe], [], [], 0 if ended else _POLL_SECONDS)[0]
            if ready and (data := os.read(pipe, 1 << 16)):
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    if (start := line.find(b'{"event"')) >= 0:  # start-up hooks print banners
                        yield json.loads(line[start:])
                        last_heard = time.monotonic()
            elif ended:
                return
            elif time.monotonic() - last_heard > time_limit() * _overload():
                self.hung = True
                return
            elif ready:
                time.sleep(_POLL_SECONDS)
        raise Stopped

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def cause_of_death(self, limit: float) -> str:
        if not self.hung:
            return f"The process {explain.exit_status(self._process.returncode)}"
        self._process.send_signal(signal.SIGUSR1)  # it prints where it is stuck
        time.sleep(3 * _POLL_SECONDS)
        return f"The process hung: it timed out after {limit:g} s and was stopped with SIGKILL"

    def output(self, start: int = 0) -> str:
        start = max(start, os.fstat(self._log.fileno()).st_size - _LONGEST_OUTPUT)
        return os.pread(self._log.fileno(), _LONGEST_OUTPUT, start).decode(errors="replace")
