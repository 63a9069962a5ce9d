"""Starts each round's server: forked from a parent that holds its libraries if it is Python, and plainly if not."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from kiln_selftest.serve import process

_FORK_SERVER = Path(__file__).with_name("fork_server.py")
_POLL_SECONDS = 0.02


class Spawner:
    def __init__(self, command: list[str], env: dict[str, str], live: list[str]) -> None:
        self._arguments = python_arguments(command, env)
        self._address = os.path.join(tempfile.mkdtemp(), "socket")
        self.parent_pid: int | None = None
        if self._arguments is None:
            print(f"kiln: {_program(command)[0]} is not this Python, so each start imports anew", file=sys.stderr)
            return
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen()
            state = Path(self._address).with_name("state.json")
            state.write_text(json.dumps({"listener": listener.fileno(), "live": live}))
            self._parent = subprocess.Popen(
                [sys.executable, _FORK_SERVER, state],
                env={**env, **process.PYTHON_SETTINGS},
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                pass_fds=[listener.fileno()],
            )
        self.parent_pid = self._parent.pid

    def spawn(self, command: list[str], env: dict[str, str]) -> process.Started:
        return self._forked(env) or process.spawn(command, env)

    def learn(self, *, is_ready: bool) -> bool:
        """Has the parent import what this server did. False if what it had imported does not suit this server."""
        return self._ask({"learn": is_ready}) is not False

    def _forked(self, env: dict[str, str]) -> process.Started | None:
        reader, writer = os.pipe()
        pid = self._ask({"arguments": self._arguments, "env": env}, writer)
        os.close(writer)
        if pid is None:
            os.close(reader)
            return None
        return _Forked(pid, os.fdopen(reader, "rb"))

    def _ask(self, request: dict[str, Any], *descriptors: int) -> Any:
        """None if there is no parent, or no longer."""
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._address)
            socket.send_fds(connection, [b" "], descriptors)
            connection.sendall(json.dumps(request).encode() + b"\n")
            return json.loads(connection.recv(64))
        return None


class _Forked:
    """Its parent may be busy importing, and leaves it a zombie until the next round. So /proc has its status."""

    def __init__(self, pid: int, stdout: IO[bytes]) -> None:
        self.pid = pid
        self.stdout: IO[bytes] | None = stdout

    def poll(self) -> int | None:
        try:
            state, *_, status = (
                Path(f"/proc/{self.pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[:50]
            )
        except OSError:
            return 1
        return os.waitstatus_to_exitcode(int(status)) if state == "Z" else None

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() >= deadline:
                raise subprocess.TimeoutExpired("the server", timeout)
            time.sleep(_POLL_SECONDS)
        return status

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)


def python_arguments(command: list[str], env: dict[str, str]) -> list[str] | None:
    """["-m", MODULE, ...] or [SCRIPT, ...], if that is what the command asks of this very interpreter."""
    program, *rest = _program(command)
    if (path := shutil.which(program, path=env.get("PATH"))) is None:
        return None
    if _is_this_python(path):
        rest = rest[1:] if rest[:1] == ["-u"] else rest
        return rest if rest and (not rest[0].startswith("-") or (rest[0] == "-m" and rest[1:])) else None
    with suppress(OSError), open(path, "rb") as script:
        first = os.fsdecode(script.readline(256))
        words = first[2:].removeprefix("/usr/bin/env ").strip(" \n").split(" ") if first.startswith("#!") else []
        if len(words) == 1 and _is_this_python(shutil.which(words[0], path=env.get("PATH")) or ""):
            return [path, *rest]
    return None


def _program(command: list[str]) -> list[str]:
    return command[1:] if Path(command[0]).name == "kiln-init" else command


def _is_this_python(path: str) -> bool:
    """Each environment's python is a link to the same file, so its folder counts too."""
    folders = (os.path.realpath(os.path.dirname(each)) for each in (path, sys.executable))
    return os.path.realpath(path) == os.path.realpath(sys.executable) and len(set(folders)) == 1
