"""One run of the self-test: which jobs, in what environment, side by side or in turn."""

import importlib.metadata
import os
import platform
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from kiln_selftest import keywords, report
from kiln_selftest.inspection import loader
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import ALL_TIERS, CARD, TIERS, Check, Report
from kiln_selftest.runner import card, jobs, user_tests
from kiln_selftest.runner.imports.checks import ImportChecks
from kiln_selftest.runner.supervisor import Collection, Supervisor
from kiln_selftest.runner.waivers import Waivers
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.serve.tier import ServeTier
from kiln_selftest.warm import check as warmth

Lane = Callable[[], object]

_MOST_WORKERS = 4  # each holds a torch of its own
_WAKE_SECONDS = 0.5  # Python handles a signal that missed the main thread only when that thread wakes
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Selection:
    tiers: frozenset[str] = frozenset(TIERS)
    keyword: str | None = None
    require_device: bool = False
    fragile: bool = False
    serve: ServeConfig | None = None

    @property
    def narrowed(self) -> bool:
        return bool(self.keyword) or not self.tiers >= set(TIERS)


class Session:
    def __init__(
        self,
        manifest: Manifest,
        manifest_path: Path | None,
        selection: Selection,
        progress: Callable[[Check], None],
    ) -> None:
        self._manifest = manifest
        self._manifest_path = str(manifest_path.resolve()) if manifest_path else None
        self._selection = selection
        self._progress = progress
        self._selects_card = keywords.selects(selection.keyword, CARD)
        self._waivers = Waivers.of(manifest)
        self._env = dict(os.environ)
        self._stubs = loader.stubs_needed(manifest.driver_stubs, manifest.driver_libraries, self._env)
        self._placeholders = loader.placeholders(manifest.driver_libraries, self._env)
        self._environment = _environment()
        self._checks: list[Check] = []
        self._lock = threading.Lock()

    def run(self) -> Report:
        started, stop = time.monotonic(), threading.Event()
        workers = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
        with (
            tempfile.TemporaryDirectory(prefix="kiln-", ignore_cleanup_errors=True) as scratch,
            ThreadPoolExecutor(workers) as pool,
        ):
            timeout = self._manifest.timeout
            supervisor = Supervisor(Path(scratch), timeout, stop, self._add, self._environment.update)
            try:
                for future in [pool.submit(lane) for lane in self._lanes(supervisor)]:
                    while not wait([future], _WAKE_SECONDS).done:
                        pass
                    future.result()
                if self._selection.serve:  # last, as a server wants the card to itself
                    self._run_serve_tier(self._selection.serve, supervisor)
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)
        checks = sorted(self._checks, key=lambda check: (ALL_TIERS.index(check.tier), check.id))
        if not self._manifest.foreign:
            checks = self._waivers.explain_how(checks)
        verdict = report.verdict_of(checks, narrowed=self._selection.narrowed)
        return Report(verdict, checks, self._environment, time.monotonic() - started)

    def _lanes(self, supervisor: Supervisor) -> list[Lane]:
        """Lanes start in order and run side by side. Whatever may use an accelerator shares one lane."""
        tiers = self._selection.tiers
        imports = ImportChecks(self._manifest, supervisor, self._host_env, self._is_selected, self._add)
        first = [imports.try_as_another_uid] if "host" in tiers else []
        ours = [partial(self._run_job, job, supervisor) for job in jobs.built_in(self._manifest) if job.tier in tiers]
        alone, joint = imports.lanes() if "host" in tiers else ([], [])
        users = [
            partial(self._run_user_tests, job, supervisor, imports.try_as_another_uid)
            for job in jobs.from_user(self._manifest)
            if job.tier in tiers
        ]
        device = [partial(self._run_device_tier, supervisor, imports)] if "device" in tiers else []
        if self._manifest.device == "cpu":
            return [*first, *ours, *alone, *users, *device, *joint]

        def in_turn() -> None:
            for step in (*device, *users):
                step()

        return [*first, in_turn, *ours, *alone, *joint]

    @property
    def _host_env(self) -> dict[str, str]:
        """The image's environment, with the driver's stubs where there is no driver."""
        entries = [self._env.get("LD_LIBRARY_PATH"), *self._stubs]
        return {**self._env, "LD_LIBRARY_PATH": ":".join(filter(None, entries))} if self._stubs else self._env

    def _run_job(self, job: jobs.Job, supervisor: Supervisor) -> Collection:
        env = self._host_env if job.tier == "host" or job.absent else self._env
        config = jobs.WorkerConfig(
            job, self._manifest_path, self._selection.keyword, self._selection.fragile, self._env
        )
        # After a fault on a card, every later call in that process may fail too.
        on_card = job.tier == "device" and self._manifest.device != "cpu" and not job.absent
        return supervisor.run(config, env, restart_after_failure=on_card)

    def _run_user_tests(self, job: jobs.Job, supervisor: Supervisor, before: Lane = lambda: None) -> None:
        """An entry in which no test ran gets a result of its own."""
        results: list[Check] = []

        def add(check: Check) -> None:
            results.append(check)
            self._add(check)

        before()
        narrowed = os.path.exists(job.paths[0]) and self._run_job(job, replace(supervisor, on_check=add)).narrowed
        if not narrowed and self._is_selected(job.id) and (check := user_tests.unless_any_ran(job, results)):
            self._add(check)

    def _is_selected(self, check_id: str) -> bool:
        return keywords.selects(self._selection.keyword, check_id)

    def _run_device_tier(self, supervisor: Supervisor, imports: ImportChecks) -> None:
        check, cards = self._find_card(supervisor)
        absent = "" if cards or check.outcome == "passed" else _why_not(check)
        self._environment["cards"] = cards
        if self._selection.require_device and check.outcome != "passed":
            detail = f"{check.detail}\n--require-device was given, so this is a failure."
            self._add(replace(check, outcome="failed", detail=detail), waivable=False)
        elif self._selects_card or check.outcome == "failed":
            self._add(check)
        imports.on_device(self._env, absent, after_host_tier="host" in self._selection.tiers)
        self._run_job(replace(jobs.on_device(self._manifest), absent=absent), supervisor)
        if (table := self._manifest.warm) and table["command"] and self._is_selected(warmth.OF_COMMAND):
            if "host" in self._selection.tiers:
                imports.try_as_another_uid()
            not_run = Check(warmth.OF_COMMAND, "not-run", absent)
            self._add(not_run if absent else warmth.of_command(table, self._env, supervisor.stop))

    def _find_card(self, supervisor: Supervisor) -> tuple[Check, list[str]]:
        if self._manifest.device == "cpu":
            return Check(CARD, "passed", "the host is the device"), []
        if self._stubs:
            return Check(CARD, "not-run", f"no {self._manifest.device} driver is in the container"), []
        check, cards = card.find(self._manifest, supervisor, self._env)
        return card.unless_driverless(check, self._placeholders), cards

    def _run_serve_tier(self, config: ServeConfig, supervisor: Supervisor) -> None:
        # -k may name a test that only pytest could find, which is worth a server if no other tier is asked for.
        tests = {
            job.id: partial(self._run_user_tests, job, supervisor)
            for job in (jobs.against_server(self._manifest, config.url) if config.is_own else [])
            if self._selection.tiers == {"serve"} or self._is_selected(job.id)
        }
        tier = ServeTier(config, tests, self._selection.keyword, self._add)
        if not tier.is_selected:
            return
        watch = warmth.Watch(self._env) if self._manifest.warm and config.is_own else None
        if config.needs_card and (lack := self._lack_of_card(supervisor)):
            tier.leave_out(f"the server needs a card: {lack}")
        else:
            self._environment["serve"] = tier.run(self._host_env)
        if watch and self._is_selected(warmth.OF_SERVER):
            ran = any(each.id == "serve.alive" and each.outcome == "passed" for each in self._checks)
            self._add(watch.result(warmth.OF_SERVER) if ran else Check(warmth.OF_SERVER, "not-run", "no server ran"))

    def _lack_of_card(self, supervisor: Supervisor) -> str:
        found = next((each for each in self._checks if each.id == CARD), None) or self._find_card(supervisor)[0]
        return "" if found.outcome == "passed" else _why_not(found)

    def _add(self, check: Check, *, waivable: bool = True) -> None:
        if waivable:
            check = self._waivers.apply(card.unless_driverless(check, self._placeholders))
        with self._lock:
            self._checks.append(check)
            self._progress(check)


def _why_not(card_check: Check) -> str:
    return card_check.detail.partition("\n")[0] if card_check.outcome == "not-run" else f"{CARD} failed"


def _environment() -> dict[str, object]:
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        if metadata and "Name" in metadata:
            packages.setdefault(canonicalize_name(metadata["Name"]), metadata["Version"])
    return {
        "python": platform.python_version(),
        "platform": f"linux/{_ARCHITECTURES.get(platform.machine(), platform.machine())}",
        "torch": packages.get("torch"),
        "packages": dict(sorted(packages.items())),
        "cards": [],
        "compat": [],
    }
