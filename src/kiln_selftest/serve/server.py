"""The server's process, from its start to the end of its last descendant."""

import os
import re
import signal
import socket
import subprocess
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
        deadline = time.monotonic() + self._config.startup_seconds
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

    def _require_running(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            raise ServerError(f"the server {explain.exit_status(self._process.wait(seconds))}")


@contextmanager
def running(config: ServeConfig) -> Iterator[Server]:
    with socket.socket() as probe:
        if probe.connect_ex((HOST, config.port)) == 0:  # its answers would be taken for our server's
            raise ServerError(f"something already listens on port {config.port}")
    values = {"model": config.model, "host": HOST, "port": str(config.port)}
    command = [re.sub(r"\{(model|host|port)\}", lambda blank: values[blank[1]], word) for word in config.command]
    # torch keeps quiet about graph breaks unless it is asked.
    env = {"TORCH_LOGS": "graph_breaks", "HF_HUB_OFFLINE": "1", **os.environ, "PYTHONUNBUFFERED": "1"}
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
