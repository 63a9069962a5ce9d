"""The serve tier's checks, in order. The server starts before the other tiers, and is examined after them."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from kiln_selftest.report import Check
from kiln_selftest.serve import coverage, log, server, stopping, tracebacks
from kiln_selftest.serve.client import ServerError
from kiln_selftest.serve.diagnosis import Diagnostician
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.serve.server import Server

# Asks the running server something. It notes its requests in the server's `traffic`.
Probe = Callable[[Server], Iterable[Check]]

START, ALIVE = "serve.start", "serve.alive"
_LISTENS, _MEMORY, _STOP = "serve.listens", "serve.memory", "serve.stop"
_HUNG_SECONDS = 1
_SERVED = re.compile(r'(?m)^.* HTTP/1\.[01]" 2\d\d\b.*\n')  # an access log's line for a request that went well
_TURNED_DOWN = re.compile(r'(?m)^.* HTTP/1\.[01]" 4\d\d\b.*\n')


class ServeTier:
    def __init__(
        self,
        config: ServeConfig,
        probes: Mapping[str, Probe],
        diagnostician: Diagnostician,
        selects: Callable[[str], bool],
        add: Callable[[Check], None],
    ) -> None:
        """`probes` are those that were selected, each under the id by which it is listed if it is not run."""
        self._config, self._probes, self._diagnostician = config, probes, diagnostician
        self._selects, self._add = selects, add
        self._signs = [sign for sign in log.SIGNS if selects(log.check_id(sign))]
        conduct = [_LISTENS, *[_MEMORY] * bool(config.memory), coverage.REQUESTS, _STOP]
        self._conduct = [name for name in conduct if config.is_own and selects(name)]
        self._after_start = [*probes, *map(log.check_id, self._signs), *self._conduct]
        self.server: Server | None = None

    @property
    def is_selected(self) -> bool:
        return bool(self._after_start) or self._selects(START) or self._selects(ALIVE)

    def leave_out(self, reason: str, first: Iterable[str] = (START,)) -> None:
        for name in (*first, *self._after_start, ALIVE):
            self._add(Check(name, "not-run", reason))

    def start(self, env: dict[str, str], redact: Callable[[str], str], cleanup: ExitStack) -> bool:
        """Whether it became ready. It runs until `cleanup` closes, unless `examine` has stopped it."""
        started = time.monotonic()
        try:
            self.server = cleanup.enter_context(server.running(self._config, env, redact))
            self.server.await_health()
        except ServerError as error:
            cause = error.cause if isinstance(error, server.CrashLoop) else None
            self._add(self._explained(Check(START, "failed", str(error), time.monotonic() - started), cause))
            self.leave_out(f"{START} failed", first=())
            return False
        detail = f"serving {self._config.model}" if self._config.model else ""
        self._add(Check(START, "passed", detail, time.monotonic() - started))
        return True

    def examine(self, running: Server) -> None:
        if self._config.is_own:
            running.outwait_start()
        is_alive = self.ask(running)
        for name in self._conduct:
            self._add(_check_conduct(name, running) if is_alive else Check(name, "not-run", f"{ALIVE} failed"))

    def ask(self, running: Server) -> bool:
        """Its tests, answers and log, which leave it running. Whether it is still alive."""
        has_failures = False
        for name, probe in self._probes.items():
            if running.has_ended:
                self._add(Check(name, "not-run", "the server has ended"))
            else:
                has_failures |= self._run_probe(probe, running)
        alive = _attempt(ALIVE, lambda: _require_answers(running, has_failures))
        printed = tracebacks.lines_of(running.log.text())  # before the stop, about which servers are noisy
        self._add(self._explained(alive) if alive.outcome == "failed" else alive)
        for sign in self._signs:
            self._add(log.scan(sign, printed, self._diagnostician))
        return alive.outcome == "passed"

    def _run_probe(self, probe: Probe, running: Server) -> bool:
        """Whether any of its checks failed. Each that did quotes what the server said meanwhile."""
        since, has_failures = running.log.position(), False
        for check in probe(running):
            if check.outcome == "failed":
                running.log.settle()
                printed = _SERVED.sub("", running.log.text(since))
                if check.id.startswith("serve.answers"):  # which tell their own status, and are all sent at once
                    printed = _TURNED_DOWN.sub("", printed)
                said = self._diagnostician.with_words("The server, meanwhile:", printed)
                check = replace(check, detail=f"{check.detail}\n{said}") if "\n" in said else check
                has_failures = True
            self._add(check)
        return has_failures

    def _explained(self, check: Check, cause: tracebacks.Traceback | None = None) -> Check:
        """A server that has not ended by itself is made to say where it is."""
        running = self.server
        said = running.log.text() if running else ""
        if running is None or running.has_ended or cause:
            return self._diagnostician.of_death(check, self._config.command, said, cause)
        detail = self._diagnostician.with_stacks(check.detail, running.process.end_with_stacks())
        return replace(check, detail=self._diagnostician.with_words(detail, said))


def _require_answers(running: Server, has_failures: bool) -> None:
    """One worker may hang while another answers the health check."""
    hung = [each for each in running.traffic.requests if not each.is_answered and each.seconds > _HUNG_SECONDS]
    if has_failures and hung and not running.has_ended:
        raise ServerError(f"the server hung: it never answered {hung[0]}")
    running.require_health()


def _check_conduct(name: str, running: Server) -> Check:
    if name == coverage.REQUESTS:
        return coverage.check(running)
    if name == _STOP:  # many sound servers end at once on a signal, and their clients retry
        check = _attempt(name, lambda: stopping.stop(running))
        return replace(check, outcome="warned") if check.outcome == "failed" else check
    check = _attempt(name, running.require_open if name == _LISTENS else lambda: _require_memory(running))
    return replace(check, waive_as=[name])


def _require_memory(running: Server) -> str:
    """The container cannot carry the server's limit, since the other checks share it."""
    peak, limit = max(running.peak_memory, running.process.memory()) >> 20, running.config.memory >> 20
    if peak > limit:
        raise ServerError(
            f"the server used {peak} MiB, and is killed above its limit of {limit} MiB\nFix: raise `memory` in [serve]"
        )
    return f"it used {peak} of {limit} MiB" if peak else "this kernel does not say what it used"


def _attempt(name: str, ask: Callable[[], str | None]) -> Check:
    started = time.monotonic()
    try:
        return Check(name, "passed", ask() or "", time.monotonic() - started)
    except ServerError as error:
        return Check(name, "failed", str(error), time.monotonic() - started)
