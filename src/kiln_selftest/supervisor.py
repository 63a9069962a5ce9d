"""Runs a job to its end, whatever its checks do to the process they run in."""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import TracebackType
from typing import Any

from kiln_selftest import explain, kit
from kiln_selftest.jobs import Orders
from kiln_selftest.report import Check

_POLL_SECONDS = 0.1
_LEAST_STARTUP_SECONDS = 30  # a short limit on checks is not meant for importing torch


class Stopped(Exception):
    """The run was interrupted."""


class Child:
    """A process of ours that prints one JSON object a line. It ends, with its descendants, on exit."""

    def __init__(self, command: list[str], env: dict[str, str], folder: Path, stop: threading.Event) -> None:
        self._log = folder / "output.log"
        self._stop = stop
        self._hung = False
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a call into a driver may never return
            self._process.wait(timeout=5)
        assert self._process.stdout
        self._process.stdout.close()

    def events(self, patience: Callable[[], float]) -> Iterator[dict[str, Any]]:
        """Yield until the process ends, or is silent for longer than `patience()` seconds."""
        assert self._process.stdout
        pipe, unread = self._process.stdout.fileno(), b""
        deadline = time.monotonic() + patience()
        while not self._stop.is_set():
            # End of file proves nothing either way: a forked descendant may hold the pipe open.
            ended = self._process.poll() is not None
            ready = select.select([pipe], [], [], 0 if ended else _POLL_SECONDS)[0]
            if ready and (data := os.read(pipe, 1 << 16)):
                *lines, unread = (unread + data).split(b"\n")
                for line in lines:
                    if (start := line.find(b'{"event"')) >= 0:  # start-up hooks print banners
                        yield json.loads(line[start:])
                        deadline = time.monotonic() + patience()
            elif ended:
                return
            elif time.monotonic() > deadline:
                self._hung = True
                return
            elif ready:
                time.sleep(_POLL_SECONDS)
        raise Stopped

    def cause_of_death(self, limit: float) -> str:
        if not self._hung:
            return f"The process {explain.exit_status(self._process.returncode)}"
        self._process.send_signal(signal.SIGUSR1)  # it prints where it is stuck
        time.sleep(3 * _POLL_SECONDS)
        return f"The process hung: it timed out after {limit:g} s and was stopped with SIGKILL"

    def output(self, start: int = 0) -> str:
        with self._log.open("rb") as log:
            log.seek(max(start, self._log.stat().st_size - (1 << 16)))
            return log.read().decode(errors="replace")


@dataclass(frozen=True)
class Supervisor:
    scratch: Path
    timeout: float
    stop: threading.Event
    on_check: Callable[[Check], None]
    on_facts: Callable[[dict[str, object]], None]

    @property
    def startup_timeout(self) -> float:
        return max(self.timeout, _LEAST_STARTUP_SECONDS)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def run(self, orders: Orders, env: dict[str, str], *, restart_after_failure: bool = False) -> None:
        """Report a result for every check of the job, in as many processes as that takes."""
        finished: list[str] = []
        expected: list[str] = []
        while self._attempt(replace(orders, finished=finished), env, expected, restart_after_failure):
            if set(expected) <= set(finished):
                break
        for check_id in expected:
            if check_id not in finished:
                self.on_check(Check(check_id, "failed", "The check was collected, but gave no result"))

    def _attempt(self, orders: Orders, env: dict[str, str], expected: list[str], fussy: bool) -> bool:
        """Run one process. Return whether it was cut short in a check, so that another should go on."""
        job, folder = orders.job, self.new_folder()
        job_id = f"{job.tier}.{job.name}"
        orders.save(folder / "orders.json")
        command = kit.child_command("worker", str(folder / "orders.json"))
        running, started, printed, way_round, reported = None, time.monotonic(), 0, "", False

        def patience() -> float:
            return self.timeout if running else self.startup_timeout

        def finish(check: Check) -> None:
            if check.outcome == "failed" and not check.faults:
                check = replace(check, detail=explain.with_output(check.detail, child.output(printed)))
            if check.outcome == "failed" and running and way_round:
                check = replace(check, outcome="warned", detail=f"{check.detail}\nThe way round: {way_round}.")
            orders.finished.append(check.id)
            self.on_check(check)

        with Child(command, _with_fresh_caches({**env, **job.env}, folder), folder, self.stop) as child:
            for event in child.events(patience):
                if event["event"] == "collected":
                    expected.extend(check_id for check_id in event["ids"] if check_id not in expected)
                elif event["event"] == "started":
                    running, printed, way_round = event["id"], event["printed"], event["way_round"]
                    started = time.monotonic()
                elif event["event"] == "result":
                    check = Check(**event["check"])
                    finish(check)
                    self.on_facts(event.get("facts", {}))
                    if fussy and running and check.outcome in ("failed", "warned"):
                        return True
                    running, reported = None, True
                elif event["event"] == "empty" and not reported:
                    finish(Check(job_id, "failed", "No tests found: name files test_*.py, functions test_*"))
                elif event["event"] == "finished" and not running:
                    return False
            cause = child.cause_of_death(patience())
            finish(Check(running or job_id, "failed", cause, time.monotonic() - started))
        return running is not None


def _with_fresh_caches(env: dict[str, str], folder: Path) -> dict[str, str]:
    """A warm cache would hide a missing compiler or patch, and ambient settings would steer pytest."""
    return {
        **{name: value for name, value in env.items() if not name.startswith("PYTEST_")},
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TMPDIR": str(folder),  # Inductor keeps precompiled headers here, whatever its cache folder
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }
