"""Runs a job to its end, whatever its checks do to the process they run in."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kiln_selftest import explain, kit
from kiln_selftest.child import Child
from kiln_selftest.jobs import Orders
from kiln_selftest.report import Check

_LEAST_STARTUP_SECONDS = 60  # a short limit on checks is not meant for importing torch


@dataclass(frozen=True)
class _Step:
    """What a worker last said that it was doing, and so what takes the blame if it dies."""

    id: str
    limit: float
    printed: int = 0  # the length of the worker's output when the step began
    way_round: str = ""  # of a fragile check
    skippable: bool = False  # another worker can go on without it
    started: float = field(default_factory=time.monotonic)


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
            if expected and set(expected) <= set(finished):
                break
        for check_id in expected:
            if check_id not in finished:
                self.on_check(Check(check_id, "failed", "The check was collected, but gave no result"))

    def _attempt(self, orders: Orders, env: dict[str, str], expected: list[str], restart_after_failure: bool) -> bool:
        """Run one process. Return whether another should take up what it left."""
        folder = self.new_folder()
        orders.save(folder / "orders.json")
        command = kit.child_command("worker", str(folder / "orders.json"))
        step = between = _Step(f"{orders.job.tier}.{orders.job.name}", self.startup_timeout)

        def patience() -> float:
            return step.limit

        def finish(check: Check) -> None:
            if check.outcome == "failed" and not check.faults:
                check = replace(check, detail=explain.with_output(check.detail, child.output(step.printed)))
            if check.outcome == "failed" and step.way_round:
                check = replace(check, outcome="warned", detail=f"{check.detail}\nThe way round: {step.way_round}.")
            orders.finished.append(check.id)
            self.on_check(check)

        with Child(command, _worker_environment({**env, **orders.job.env}, folder), folder, self.stop) as child:
            for event in child.events(patience):
                match event["event"]:
                    case "importing":
                        step = _Step(event["id"], self.startup_timeout, event["printed"], skippable=True)
                    case "collected":
                        expected += [check_id for check_id in event["ids"] if check_id not in expected]
                        step = between
                    case "empty" if not orders.finished:
                        finish(Check(between.id, "failed", "No tests found: name files test_*.py, functions test_*"))
                    case "started":
                        step = _Step(event["id"], self.timeout, event["printed"], event["way_round"], skippable=True)
                    case "result":
                        check = Check(**event["check"])
                        finish(check)
                        self.on_facts(event.get("facts", {}))
                        if restart_after_failure and step.skippable and check.outcome in ("failed", "warned"):
                            return True
                        step = between
                    case "finished" if step is between:
                        return False
            finish(Check(step.id, "failed", child.cause_of_death(step.limit), time.monotonic() - step.started))
        return step.skippable


def _worker_environment(env: dict[str, str], folder: Path) -> dict[str, str]:
    """A warm cache would hide a missing compiler or patch, and ambient settings would steer pytest."""
    return {
        "OMP_WAIT_POLICY": "PASSIVE",  # workers share the cores, and spinning threads would starve each other
        **{name: value for name, value in env.items() if not name.startswith("PYTEST_")},
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TMPDIR": str(folder),  # Inductor keeps precompiled headers here, whatever its cache folder
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
        "TRITON_CACHE_DIR": str(folder / "triton"),
    }
