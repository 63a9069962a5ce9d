"""The server's process, from its start to the end of its last descendant."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kiln_selftest import explain
from kiln_selftest.serve.client import HOST, Client, ServerError
from kiln_selftest.serve.options import ServeConfig

_GRACE_SECONDS = 10
_HEALTH_SECONDS = 30  # SGLang generates a token to answer


class Server:
    def __init__(self, config: ServeConfig, process: subprocess.Popen[bytes], log: Path) -> None:
        self._config = config
        self._process = process
        self._log = log

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def require_health(self, grace: float = _GRACE_SECONDS) -> None:
        """A dying server closes its sockets before it has an exit status, so wait `grace` seconds for one."""
        client = Client(self._config.port, "", min(_HEALTH_SECONDS, self._config.startup_seconds))
        self._require_running(0)
        try:
            client.get(self._config.health)
        except ServerError:
            self._require_running(grace)
            raise

    def await_health(self) -> None:
        last_said = time.monotonic()
        deadline = last_said + self._config.startup_seconds
        while True:
            try:
                return self.require_health(grace=0.1)
            except ServerError as error:
                if self._process.returncode is not None:
                    raise
                if time.monotonic() > deadline:
                    raise ServerError(
                        f"the server was not ready in {self._config.startup_seconds:g} s: {error}"
                    ) from error
                if time.monotonic() > last_said + _GRACE_SECONDS:
                    print(f"waiting for the server: {error}", file=sys.stderr, flush=True)
                    last_said = time.monotonic()

    def require_open(self) -> None:
        """A server that listens on every address answers on any of loopback's, also with no network."""
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.2", self._config.port)):
                raise ServerError(
                    "the server listens on loopback only, so its published port will not answer\n"
                    "Fix: have it listen on {host}, which is 0.0.0.0"
                )

    def terminate(self) -> None:
        """As an engine does: the signal goes to the first process alone."""
        self._process.terminate()
        try:
            self._process.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            raise ServerError(
                f"the server still ran {_GRACE_SECONDS} s after SIGTERM, which is when Docker kills it\n"
                "Fix: have it end on SIGTERM, and start it with `exec` if a script starts it"
            ) from None

    def _require_running(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            raise ServerError(f"the server {explain.exit_status(self._process.wait(seconds))}")


@contextmanager
def running(config: ServeConfig, env: dict[str, str]) -> Iterator[Server]:
    with socket.socket() as probe:
        if probe.connect_ex((HOST, config.port)) == 0:  # its answers would be taken for our server's
            raise ServerError(f"something already listens on port {config.port}")
    command, offline = config.command, {} if config.is_own else {"HF_HUB_OFFLINE": "1"}
    # torch keeps quiet about graph breaks unless it is asked.
    env = {"TORCH_LOGS": "graph_breaks", **offline, **env, "PYTHONUNBUFFERED": "1"}
    with tempfile.NamedTemporaryFile(prefix="kiln-serve-") as log:
        try:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            raise ServerError(f"cannot start {command[0]}: {error.strerror}") from error
        try:
            yield Server(config, process, Path(log.name))
        finally:
            _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_SECONDS)
    finally:  # engine workers outlive their parent, and keep the card's memory
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_GRACE_SECONDS)
