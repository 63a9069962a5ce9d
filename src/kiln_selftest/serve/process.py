"""A command as a container would run it: once its first process ends, so do all the others."""

import os
import resource
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, Protocol

PYTHON_SETTINGS = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
_POLL_SECONDS = 0.05
_LOG_HALF = 4 << 20  # of a longer log, this much of the start and of the end is kept
_DUMP_NOTE = b"\nkiln-selftest: ending it with SIGFPE, on which Python prints where each thread is\n"

Echo = Callable[[bytes], object]  # is given a log as it comes


class Member(NamedTuple):
    """A line of /proc/PID/stat."""

    pid: int
    name: str
    state: str
    parent: int
    session: int
    ticks: int  # of CPU time


class Log:
    """What was written to a pipe. A file could be truncated, by `> /dev/stderr`, or removed with the rest of /tmp."""

    def __init__(self, pipe: int, redact: Callable[[str], str], echo: Echo = len) -> None:
        os.set_blocking(pipe, False)
        self._pipe, self._redact, self._echo = pipe, redact, echo
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0
        self._lock = threading.RLock()

    def read_pipe(self) -> bool:
        """Whether there was anything to read."""
        with self._lock:
            data = b""
            with suppress(BlockingIOError):
                data = os.read(self._pipe, 1 << 20) if self._pipe >= 0 else b""
            self.append(data)
            self._echo(data)
            return bool(data)

    def append(self, data: bytes) -> None:
        with self._lock:
            room = _LOG_HALF - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-_LOG_HALF]
            self._size += len(data)

    def position(self) -> int:
        self.read_pipe()
        return self._size

    def text(self, since: int = 0) -> str:
        with self._lock:
            dropped = self.position() - len(self._head) - len(self._tail)
            head, tail = self._head[since:], self._tail[max(since - len(self._head) - dropped, 0) :]
        if dropped and head:  # whole lines only, as half of a secret would not be recognised
            note = f"\n[about {dropped} bytes are left out]\n".encode()
            head, tail = head.rpartition(b"\n")[0] + note, tail.partition(b"\n")[2]
        return self._redact((head + tail).decode(errors="replace"))

    def settle(self) -> None:
        """Servers log an exception after they have answered."""
        for _ in range(10):
            before = self.position()
            time.sleep(0.2)
            if self.position() == before:
                return

    def close(self) -> None:
        with self._lock:
            self.read_pipe()
            self._pipe = -1


class Started(Protocol):
    """As much of Popen as is used here."""

    pid: int
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...
    def wait(self, timeout: float) -> int: ...
    def send_signal(self, number: int, /) -> None: ...


Spawn = Callable[[list[str], dict[str, str]], Started]


def spawn(command: list[str], env: dict[str, str]) -> Started:
    """In a session of its own, with all its output in one pipe."""
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    return subprocess.Popen(
        command, env=env, stdin=nothing, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
    )


class Process:
    def __init__(self, first: Started, log: Log) -> None:
        self.first = first
        self.log = log

    def family(self) -> list[Member]:
        """Its session, and the descendants that have left it."""
        everyone = [member for member in all_processes() if member.state != "Z"]
        found = [member for member in everyone if member.session == self.first.pid]
        for parent in found:
            found += [each for each in everyone if each.parent == parent.pid and each.session != self.first.pid]
        return found

    def status_within(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.first.wait(seconds)
        return None

    def status_once_idle(self, idle_seconds: float, most_seconds: float) -> int | None:
        """None for one that has settled down to wait, or is still at work."""
        started = busy_at = time.monotonic()
        ticks = -1
        while (status := self.status_within(0.1)) is None:
            family, now = self.family(), time.monotonic()
            before, ticks = ticks, sum(member.ticks for member in family)
            if ticks != before or any(member.state in "RD" for member in family):
                busy_at = now
            if now > min(busy_at + idle_seconds, started + most_seconds):
                break
        return status

    def signal_all(self, number: int) -> None:
        for member in self.family():  # parents first, or they would log their workers' deaths
            with suppress(ProcessLookupError, PermissionError):
                os.kill(member.pid, number)

    def memory(self) -> int:
        """The bytes that the kernel cannot take back, with shared pages counted once."""
        total = 0
        for member in self.family():
            with suppress(OSError):
                rows = map(str.split, Path(f"/proc/{member.pid}/smaps_rollup").read_text().splitlines())
                total += sum(int(row[1]) << 10 for row in rows if row[0] in ("Pss_Anon:", "Pss_Shmem:"))
        return total

    def end_with_stacks(self) -> str:
        """Needs PYTHONFAULTHANDLER. Not by SIGABRT, which gunicorn handles itself."""
        since = self.log.position()
        self.log.append(_DUMP_NOTE)
        self.signal_all(signal.SIGSTOP)  # or a parent would replace its workers
        for member in reversed(self.family()):  # in turn, as they share the pipe
            with suppress(OSError):
                resource.prlimit(member.pid, resource.RLIMIT_CORE, (0, 0))
                os.kill(member.pid, signal.SIGFPE)
                os.kill(member.pid, signal.SIGCONT)
                self.await_end_of(member, seconds=1)
        self.signal_all(signal.SIGKILL)
        self.status_within(1)
        return self.log.text(since)

    def await_end_of(self, member: Member, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and member.pid in (each.pid for each in self.family()):
            time.sleep(_POLL_SECONDS)


@contextmanager
def started(
    command: list[str], env: dict[str, str], redact: Callable[[str], str], spawn: Spawn = spawn, echo: Echo = len
) -> Iterator[Process]:
    """Raises OSError if the command cannot be started."""
    first = spawn(command, {**env, **PYTHON_SETTINGS})
    assert first.stdout
    pipe, done = first.stdout.fileno(), threading.Event()
    process = Process(first, Log(pipe, redact, echo))

    def attend() -> None:
        while first.poll() is None and not done.is_set():
            if select.select([pipe], [], [], _POLL_SECONDS)[0] and not process.log.read_pipe():
                time.sleep(_POLL_SECONDS)  # it has closed its output
        process.signal_all(signal.SIGKILL)

    attendant = threading.Thread(target=attend, daemon=True)
    attendant.start()
    try:
        yield process
    finally:
        done.set()
        attendant.join()
        deadline = time.monotonic() + 10
        while process.family() and time.monotonic() < deadline:  # until then, they hold the card's memory
            process.signal_all(signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        process.status_within(0)
        process.log.close()
        first.stdout.close()


def all_processes() -> Iterator[Member]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            name, _, rest = Path("/proc", pid, "stat").read_text(errors="replace").partition("(")[2].rpartition(")")
            row = rest.split()
            yield Member(int(pid), name, row[0], int(row[1]), int(row[3]), int(row[11]) + int(row[12]))
