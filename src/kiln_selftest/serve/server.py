"""A running server: whether it is ready, and where it can be reached."""

import signal
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kiln_selftest import explain
from kiln_selftest.serve import process, sockets, tracebacks
from kiln_selftest.serve.client import HOST, Client, ServerError
from kiln_selftest.serve.options import TCP, ServeConfig
from kiln_selftest.serve.process import Process
from kiln_selftest.serve.traffic import Traffic

# A server that listens on every address answers on any of loopback's, also with no network. kiln gives this one the
# container's host name.
POD_ADDRESS = "127.0.0.2"
LOGGING = {"TORCH_LOGS": "graph_breaks"}  # torch keeps quiet about graph breaks unless it is asked
HEALTH_SECONDS = 30  # as for the Deployment's probes. SGLang generates a token to answer

_GRACE_SECONDS = 10
_LONGEST_SLEEP = 60
_IDLE_SECONDS = 0.4
_CRASH_LOOP = 3


class CrashLoop(ServerError):
    def __init__(self, cause: tracebacks.Traceback) -> None:
        super().__init__("the server is not ready, and its workers keep raising one exception as they start")
        self.cause = cause


class Server:
    def __init__(self, config: ServeConfig, running: Process) -> None:
        self.config, self.process, self.log = config, running, running.log
        self.host, self.port = HOST, config.port
        self.traffic = Traffic()
        self.peak_memory = 0
        self._ready_at = 0.0

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    @property
    def has_ended(self) -> bool:
        return self.process.first.poll() is not None

    def pids(self) -> list[int]:
        return [member.pid for member in self.process.family()]

    def require_health(self, grace: float = _GRACE_SECONDS) -> None:
        """A dying server closes its sockets before it has an exit status, so wait `grace` seconds for one."""
        self._require_running(0)
        try:
            self._probe(self.host)
        except ServerError:
            self._require_running(grace)
            raise

    def await_health(self) -> None:
        last_said = last_read = time.monotonic()
        deadline = last_said + self.config.startup_seconds
        while True:
            self.host = POD_ADDRESS if _accepts(POD_ADDRESS, self.port) and not _accepts(HOST, self.port) else HOST
            try:
                self.require_health(grace=0.1)
                self._ready_at = time.monotonic()
                return
            except ServerError as error:
                if self.has_ended:
                    raise
                if (now := time.monotonic()) > deadline:
                    limit = self.config.startup_seconds
                    raise ServerError(f"the server was not ready in {limit:g} s: {self._located(error)}") from error
                if now > last_read + 1:
                    self._refuse_crash_loop()
                    last_read = now
                if now > last_said + _GRACE_SECONDS:
                    print(f"waiting for the server: {self._located(error)}", file=sys.stderr, flush=True)
                    last_said = now

    def require_open(self) -> None:
        """Probes and requests come to the pod's address, and name it in their Host header."""
        if not _accepts(POD_ADDRESS, self.port):
            raise ServerError(
                "the server listens on loopback only, so no probe or published port can reach it\n"
                "Fix: have it listen on 0.0.0.0, which is what {host} stands for in its command"
            )
        try:
            self._probe(POD_ADDRESS)
        except ServerError as error:
            raise ServerError(f"asked at its own address, as Kubernetes' probes do, {error}") from error

    def outwait_start(self) -> None:
        """A port may open just before a crash, and `main.py & sleep 10` may end after a short self-test has."""
        self.process.status_once_idle(_IDLE_SECONDS, self._ready_at + _GRACE_SECONDS - time.monotonic())
        for member in self.process.family():
            with suppress(OSError, ValueError, IndexError):
                duration = Path(f"/proc/{member.pid}/cmdline").read_text().split("\0")[1].removesuffix("s")
                if member.name == "sleep" and float(duration) <= _LONGEST_SLEEP:
                    self.process.await_end_of(member, float(duration))
                    self.process.status_within(1)

    def _probe(self, host: str) -> None:
        if self.config.health != TCP:
            Client(self.port, "", min(HEALTH_SECONDS, self.config.startup_seconds), host).get(self.config.health)
        elif not _accepts(host, self.port):
            raise ServerError(f"nothing accepts connections on port {self.port}")

    def _located(self, error: ServerError) -> str:
        elsewhere = [] if _accepts(self.host, self.port) else sockets.listening(self.pids())
        return (
            f"{error}. It listens on {', '.join(elsewhere)}, and [serve] has port {self.port}"
            if elsewhere
            else str(error)
        )

    def _refuse_crash_loop(self) -> None:
        """A parent may replace its workers for ever. Their exceptions fail the image anyway, so do not wait."""
        found = tracebacks.parse(tracebacks.lines_of(self.log.text()))
        counts = Counter(each.error for each in found if "<module>" in (frame.function for frame in each.frames))
        repeated = next((each for each in found if counts[each.error] >= _CRASH_LOOP), None)
        if repeated and not self.config.tolerates_tracebacks:
            raise CrashLoop(repeated)

    def _require_running(self, seconds: float) -> None:
        if (status := self.process.status_within(seconds)) is not None:
            raise ServerError(f"the server {describe_end(status, self.config.command)}")


def describe_end(status: int, command: list[str]) -> str:
    if Path(command[0]).name == "kiln-init" and status - 128 in signal.valid_signals():
        status = 128 - status  # as a shell does, it reports a signal as 128 more
    if status == 0:
        return (
            "ended with status 0, and its container would end with it. "
            "It must stay in the foreground, and a start script must `exec` the server"
        )
    return explain.exit_status(status).removesuffix(" before it gave a result")


@contextmanager
def running(config: ServeConfig, env: dict[str, str], redact: Callable[[str], str]) -> Iterator[Server]:
    if _accepts(HOST, config.port):  # its answers would be taken for our server's
        raise ServerError(f"something already listens on port {config.port}")
    offline = {} if config.is_own else {"HF_HUB_OFFLINE": "1"}
    env = {**LOGGING, **offline, **env}
    with ExitStack() as cleanup:
        try:
            started = process.started(config.command, env, redact, config.spawn, config.echo)
            server = Server(config, cleanup.enter_context(started))
        except OSError as error:
            raise ServerError(f"cannot start {config.command[0]}: {error.strerror}") from error
        if config.memory:
            threading.Thread(target=_watch_memory, args=(server,), daemon=True).start()
        try:
            yield server
        finally:
            server.process.signal_all(signal.SIGTERM)
            server.process.status_within(_GRACE_SECONDS)


def _watch_memory(server: Server) -> None:
    while not server.has_ended:
        server.peak_memory = max(server.peak_memory, server.process.memory())
        time.sleep(0.25)


def _accepts(host: str, port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(_GRACE_SECONDS)
        return probe.connect_ex((host, port)) == 0
