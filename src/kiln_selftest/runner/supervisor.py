"""Runs a job to its end, whatever its checks do to the process they run in."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kiln_selftest import explain, payload
from kiln_selftest.report import Check
from kiln_selftest.runner.child import Child
from kiln_selftest.runner.jobs import WorkerConfig

_LEAST_STARTUP_SECONDS = 60  # a short limit on checks is not meant for importing torch


@dataclass(frozen=True)
class _Step:
    """What a worker last said that it was doing, and so what takes the blame if it dies."""

    id: str
    limit: float
    printed: int = 0  # the length of the worker's output when the step began
    workaround: str = ""  # of a fragile check
    skippable: bool = False  # another worker can go on without it
    started: float = field(default_factory=time.monotonic)


@dataclass
class Collection:
    """The checks that a job's workers set out to run."""

    ids: list[str] = field(default_factory=list)
    narrowed: bool = False  # -k left some out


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
        self.scratch.mkdir(mode=0o700, exist_ok=True)  # in /tmp, a server may have removed it
        return Path(tempfile.mkdtemp(prefix="", dir=self.scratch))

    def run(self, config: WorkerConfig, env: dict[str, str], *, restart_after_failure: bool = False) -> Collection:
        """Report a result for every check of the job, in as many processes as that takes."""
        finished: list[str] = []
        collection = Collection()
        while self._attempt(replace(config, finished=finished), env, collection, restart_after_failure):
            if collection.ids and set(collection.ids) <= set(finished):
                break
        for check_id in collection.ids:
            if check_id not in finished:
                self.on_check(Check(check_id, "failed", "The check was collected, but gave no result"))
        return collection

    def _attempt(
        self, config: WorkerConfig, env: dict[str, str], collection: Collection, restart_after_failure: bool
    ) -> bool:
        """Run one process. Return whether another should take up what it left."""
        folder = self.new_folder()
        config.save(folder / "config.json")
        command = payload.child_command("worker", str(folder / "config.json"))
        step = between = _Step(config.job.id, self.startup_timeout)

        def time_limit() -> float:
            return step.limit

        def finish(check: Check) -> None:
            if check.outcome == "failed" and not check.faults:
                check = replace(check, detail=explain.with_output(check.detail, child.output(step.printed)))
            if check.outcome == "failed" and step.workaround:
                check = replace(check, outcome="warned", detail=f"{check.detail}\nWorkaround: {step.workaround}.")
            config.finished.append(check.id)
            self.on_check(check)

        env = child_environment({**env, **config.job.env}, folder)
        env.pop("PYTHONOPTIMIZE", None)  # it would remove the asserts of every module that pytest does not rewrite
        with Child(command, env, folder, self.stop) as child:
            for event in child.events(time_limit):
                match event["event"]:
                    case "importing":
                        step = _Step(event["id"], self.startup_timeout, event["printed"], skippable=True)
                    case "collected":
                        collection.ids += [check_id for check_id in event["ids"] if check_id not in collection.ids]
                        collection.narrowed = event["narrowed"]
                        step = between
                    case "started":
                        step = _Step(event["id"], self.timeout, event["printed"], event["workaround"], skippable=True)
                    case "result":
                        check = Check(**event["check"])
                        finish(check)
                        self.on_facts(event.get("facts", {}))
                        troubled = check.outcome in ("failed", "warned") or check.capability in ("missing", "accepted")
                        if restart_after_failure and step.skippable and troubled:
                            return True
                        step = between
                    case "finished" if step is between:
                        return False
            finish(Check(step.id, "failed", child.cause_of_death(step.limit), time.monotonic() - step.started))
        return step.skippable


def child_environment(env: dict[str, str], folder: Path) -> dict[str, str]:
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
