"""A parent that holds a server's libraries, and forks each new server. A script: it imports nothing of kiln's.

Each server keeps a journal of the libraries that it imports, and of the variables that its own code sets in between,
since libraries read those as they load. The parent does the same, and stops before whatever a fork would break.
"""

import importlib
import importlib.machinery
import json
import os
import runpy
import signal
import site
import socket
import sys
import sysconfig
import time
from contextlib import suppress
from typing import Any

Entry = list[Any]  # [MODULE], or [VARIABLE, VALUE] with None for one that is removed

_LIBRARIES = (*(f"{folder}/" for folder in site.getsitepackages()), f"{sysconfig.get_path('stdlib')}/", "<frozen ")
_PATCH_BEFORE_IMPORTS = {"gevent", "eventlet"}
_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}  # pyarrow's
_PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom", "/dev/random", "/dev/shm/", "/dev/pts/")


class Journal:
    """In the server. As a finder that finds nothing, it sees each module before that is loaded."""

    def __init__(self, path: str, live: set[str]) -> None:
        self._path, self._live, self._pid = path, live, os.getpid()
        self._own: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if "." not in name and (spec := importlib.machinery.PathFinder.find_spec(name)):
            places = spec.submodule_search_locations or [spec.origin or ""]
            is_edited = any(file == place or file.startswith(f"{place}/") for place in places for file in self._live)
            if is_edited or not all(place.startswith(_LIBRARIES) for place in places):
                self._own.add(name)
        is_import = sys._getframe(2).f_code.co_name == "_find_and_load_unlocked"  # and no mere look at what is there
        if is_import and name.partition(".")[0] not in self._own:
            self._write([name])

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        frame = sys._getframe().f_back if event in ("os.putenv", "os.unsetenv") else None
        while frame and "importlib._bootstrap" not in (file := frame.f_code.co_filename) and file != __file__:
            if file in self._live or not file.startswith(_LIBRARIES):
                name, *value = map(os.fsdecode, arguments)
                self._write([name, value[0] if value else None])
                break
            frame = frame.f_back

    def _write(self, entry: Entry) -> None:
        if os.getpid() == self._pid:  # and not one of its workers
            with suppress(OSError), open(self._path, "a") as file:
                print(json.dumps(entry), file=file)


class Parent:
    def __init__(self, path: str) -> None:
        with open(path) as file:
            self._state = json.load(file)
        self._path, self._journal, self._live = path, f"{path}.journal", set(self._state["live"])
        self._listener = socket.socket(fileno=self._state["listener"])
        self._first_env = dict(os.environ)
        self._done: list[Entry] = []
        self._server: int | None = self._state.get("server")
        self._has_read_live_file = False
        sys.addaudithook(self._audit)
        self._replay(self._state.get("entries", []))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            with suppress(OSError):
                self._has_read_live_file |= os.path.abspath(os.fsdecode(arguments[0])) in self._live

    def serve(self) -> list[str]:
        """Returns only in a new server, with its arguments."""
        while True:
            with self._listener.accept()[0] as connection, connection.makefile("rb") as reader:
                descriptors: list[int] = []
                with suppress(OSError, ValueError):  # the round was cut short
                    descriptors = socket.recv_fds(connection, 1, 1)[1]
                    request = json.loads(reader.readline())
                    if "learn" in request:
                        self._learn(connection, is_ready=request["learn"])
                    elif self._fork(connection):
                        self._become_server(descriptors[0], request["env"])
                        return list(request["arguments"])
                for each in descriptors:
                    os.close(each)

    def _fork(self, connection: socket.socket) -> bool:
        if self._server:
            os.kill(self._server, signal.SIGKILL)
            os.waitpid(self._server, 0)
        open(self._journal, "w").close()
        self._server = os.fork()
        if self._server:
            try:
                connection.sendall(str(self._server).encode())
            except OSError:  # nobody waits for it
                os.kill(self._server, signal.SIGKILL)
        return not self._server

    def _become_server(self, output: int, env: dict[str, str]) -> None:
        os.setsid()
        self._listener.close()
        for number in (1, 2):
            os.dup2(output, number)
        os.close(output)
        search_path = self._first_env.get("PYTHONPATH", "").split(":")
        if added := [each for each in env.get("PYTHONPATH", "").split(":") if each and each not in search_path]:
            os.environ.update({name: value for name, value in env.items() if name not in self._first_env})
            os.environ["PYTHONPATH"], sys.path[:0] = env["PYTHONPATH"], added
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")  # by which the self-test observes it
        if "numpy.random" in sys.modules:  # or each server would draw the same numbers
            sys.modules["numpy.random"].seed()
        if generator := getattr(sys.modules.get("torch"), "default_generator", None):
            generator.seed()
        journal = Journal(self._journal, self._live)
        sys.meta_path.insert(0, journal)
        sys.addaudithook(journal.audit)

    def _learn(self, connection: socket.socket, *, is_ready: bool) -> None:
        with open(self._journal) as file:
            entries = [json.loads(line) for line in file if line.endswith("\n")]
        before, now = ({tuple(each) for each in listed if len(each) == 2} for listed in (self._done, entries))
        # One that failed may not have come as far as setting them all.
        suits = not self._done or (now == before if is_ready else now <= before)
        patches = _PATCH_BEFORE_IMPORTS & {each[0] for each in entries}
        try:
            connection.sendall(json.dumps(suits and not (patches and self._done)).encode())
        finally:
            if patches and not self._state.get("is_final"):
                print(f"kiln: {min(patches)} patches before other imports, so each start imports anew", file=sys.stderr)
                self._start_over([], is_final=True)
            if not suits:
                self._start_over([], is_final=False)
        if is_ready and not self._state.get("is_final"):
            self._replay(entries)

    def _replay(self, entries: list[Entry]) -> None:
        for entry in entries:
            if len(entry) == 2:
                _set_variable(*entry)
            elif entry[0] not in sys.modules:
                loaded = len(sys.modules)
                with suppress(Exception, SystemExit):  # the server will meet the same
                    importlib.import_module(entry[0])
                if len(sys.modules) != loaded and (obstacle := self._obstacle()):
                    print(f"kiln: {entry[0]} {obstacle}, so each start imports anew from there on", file=sys.stderr)
                    settings = [each for each in entries if len(each) == 2]
                    self._start_over([*self._done, *settings], is_final=True)
            self._done.append(entry)
        for name, _ in (entry for entry in entries if len(entry) == 2):  # each server sets them for itself
            _set_variable(name, self._first_env.get(name))

    def _obstacle(self) -> str | None:
        if self._has_read_live_file:
            return "reads the service's own files"
        if any(each.startswith("/dev/") and not each.startswith(_PLAIN_DEVICES) for each in _open_files()):
            return "opens a device"
        if _has_threads():  # OpenBLAS ends its own before a fork
            if (trial := os.fork()) == 0:
                os._exit(0)
            os.waitpid(trial, 0)
            time.sleep(0.05)  # a thread is listed for a moment after it has been joined
        return "starts a thread" if _has_threads() else None

    def _start_over(self, entries: list[Entry], *, is_final: bool) -> None:
        """Nothing can be unimported. The listener and the running server stay with this process."""
        with open(self._path, "w") as file:
            json.dump({**self._state, "entries": entries, "is_final": is_final, "server": self._server}, file)
        os.execve(sys.executable, [sys.executable, __file__, self._path], self._first_env)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _open_files() -> list[str]:
    return [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]


def _has_threads() -> bool:
    names = []
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
            names.append(file.read().strip())
    return bool(set(names) - _FORK_SAFE_THREADS)


def _run(arguments: list[str]) -> None:
    """As `python ARGUMENTS` would."""
    if arguments[0] == "-m":
        sys.argv[:], sys.path[:0] = arguments[1:], [os.getcwd()]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv[:], sys.path[:0] = arguments, [os.path.dirname(os.path.realpath(arguments[0]))]
        runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")


if __name__ == "__main__":
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    _run(Parent(sys.argv[1]).serve())
