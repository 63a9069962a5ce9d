"""One run of the self-test: which jobs, in what environment, side by side or in turn."""

import importlib.metadata
import os
import platform
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from packaging.utils import canonicalize_name

from kiln_selftest import keywords, report
from kiln_selftest.inspection import loader
from kiln_selftest.manifest import Manifest
from kiln_selftest.redaction import Redactor
from kiln_selftest.report import ALL_TIERS, CARD, TIERS, Check, Report
from kiln_selftest.runner import card, jobs, user_tests
from kiln_selftest.runner.imports.checks import ImportChecks
from kiln_selftest.runner.serving import Serving
from kiln_selftest.runner.supervisor import Collection, Supervisor
from kiln_selftest.runner.waivers import Waivers
from kiln_selftest.serve import command, tier
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.warm import check as warmth

Lane = Callable[[], object]

_MOST_WORKERS = 4  # each holds a torch of its own
_WAKE_SECONDS = 0.5  # Python handles a signal that missed the main thread only when that thread wakes
_CUT_SHORT = "the server failed first; to run the other tiers all the same, name one with --tier"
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
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._redact = Redactor(manifest, self._env)

    def run(self) -> Report:
        started = time.monotonic()
        with ExitStack() as cleanup:
            serving = self._start_server(cleanup)
            # Only now, as a server may clear /tmp when it starts.
            supervisor = cleanup.enter_context(self._supervisor())
            self._run_tiers(supervisor, serving)
        is_whole = not (self._selection.narrowed or self._manifest.foreign)
        if is_whole and (needless := self._waivers.needless(self._checks)):
            self._add(needless)
        checks = sorted(self._checks, key=lambda check: (ALL_TIERS.index(check.tier), check.id))
        if not self._manifest.foreign:
            checks = self._waivers.explain_how(checks)
        verdict = report.verdict_of(checks, narrowed=self._selection.narrowed)
        server_log, reference = (serving.log, serving.answering.reference) if serving else (None, None)
        return Report(verdict, checks, self._environment, time.monotonic() - started, server_log, reference)

    @contextmanager
    def _supervisor(self) -> Iterator[Supervisor]:
        with tempfile.TemporaryDirectory(prefix="kiln-", ignore_cleanup_errors=True) as scratch:
            timeout = self._manifest.timeout
            yield Supervisor(Path(scratch), timeout, self._stop, self._add, self._environment.update)

    def _start_server(self, cleanup: ExitStack) -> Serving | None:
        """First, so that it meets a new container, and so that nobody waits to hear that it has died."""
        if (config := self._selection.serve) is None:
            return None
        is_only_tier = self._selection.tiers == {"serve"}
        serving = Serving(
            self._manifest, config, self._host_env, self._run_server_tests, self._is_selected, self._add, is_only_tier
        )
        if not serving.tier.is_selected:
            return None
        if config.needs_card and (lack := self._lack_of_card()):
            serving.tier.leave_out(f"the server needs a card: {lack}")
        else:
            self._environment["serve"] = serving.facts
            serving.start(self._redact, cleanup)
        return serving

    def _run_tiers(self, supervisor: Supervisor, serving: Serving | None) -> None:
        tiers, is_up = self._selection.tiers, bool(serving and serving.is_up)
        imports = ImportChecks(self._manifest, supervisor, self._host_env, self._is_selected, self._add, is_up)
        beside_server, after_server = self._lanes(supervisor, imports, is_up)
        if not self._has_failed(tier.START):
            self._run_side_by_side(beside_server, until=lambda: bool(serving and self._is_lost(serving)))
        is_cut_short = self._stop.is_set() or self._has_failed(tier.START)
        if serving:
            serving.finish()
        if is_cut_short:
            for name in filter(tiers.__contains__, TIERS):
                self._add(Check(f"{name}.all", "not-run", _CUT_SHORT))
            return
        self._run_side_by_side(after_server)
        # These two run the user's commands in the image's own /tmp and caches, so nothing else may.
        if "device" in tiers:
            self._run_warm_command(imports)
        if "host" in tiers and self._is_selected(command.COMMAND) and command.applies(self._manifest, self._env):
            self._add(command.check(self._manifest, self._host_env, self._redact))

    def _run_side_by_side(self, lanes: list[Lane], until: Callable[[], bool] = lambda: False) -> None:
        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_WORKERS))
        futures = [pool.submit(lane) for lane in lanes]
        try:
            for future in futures:
                while not wait([future], _WAKE_SECONDS).done:
                    if until():
                        return
                future.result()
        finally:
            if not all(future.done() for future in futures):
                self._stop.set()
            pool.shutdown(cancel_futures=True)

    def _lanes(self, supervisor: Supervisor, imports: ImportChecks, has_server: bool) -> tuple[list[Lane], list[Lane]]:
        """Those that may run beside a server, and those that may want its card or port. Each list starts in order."""
        tiers = self._selection.tiers
        first = [imports.try_as_another_uid] if "host" in tiers else []
        ours = [partial(self._run_job, job, supervisor) for job in jobs.built_in(self._manifest) if job.tier in tiers]
        alone, joint = imports.lanes() if "host" in tiers else ([], [])
        users = [
            partial(self._run_user_tests, job, supervisor, self._add, imports.try_as_another_uid)
            for job in jobs.from_user(self._manifest)
            if job.tier in tiers
        ]
        device = [partial(self._run_device_tier, supervisor, imports)] if "device" in tiers else []

        def on_card() -> None:
            for step in (*device, *users):
                step()

        if self._manifest.device != "cpu":
            others: list[Lane] = [*ours, *alone, *joint]
            return ([*first, *others], [on_card]) if has_server else ([*first, on_card, *others], [])
        if has_server:
            return [*first, *ours, *alone, *device, *joint], [*users]
        return [*first, *ours, *alone, *users, *device, *joint], []

    def _is_lost(self, serving: Serving) -> bool:
        return serving.has_died and tier.ALIVE not in self._manifest.waive

    def _has_failed(self, check_id: str) -> bool:
        return any(check.id == check_id and check.outcome == "failed" for check in self._checks)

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

    def _run_user_tests(
        self, job: jobs.Job, supervisor: Supervisor, report: Callable[[Check], None], before: Lane = lambda: None
    ) -> None:
        """An entry in which no test ran gets a result of its own."""
        results: list[Check] = []

        def add(check: Check) -> None:
            results.append(check)
            report(check)

        before()
        narrowed = os.path.exists(job.paths[0]) and self._run_job(job, replace(supervisor, on_check=add)).narrowed
        is_whole = not narrowed and self._is_selected(job.id)
        if is_whole and (check := user_tests.unless_any_ran(job, results, self._lack_of_card)):
            report(check)

    def _run_server_tests(self, job: jobs.Job, report: Callable[[Check], None]) -> None:
        with self._supervisor() as supervisor:
            self._run_user_tests(job, supervisor, report)

    def _is_selected(self, check_id: str) -> bool:
        return keywords.selects(self._selection.keyword, check_id)

    def _run_device_tier(self, supervisor: Supervisor, imports: ImportChecks) -> None:
        check, cards = self._card
        absent = "" if cards or check.outcome == "passed" else _why_not(check)
        self._environment["cards"] = cards
        if self._selection.require_device and check.outcome != "passed":
            detail = f"{check.detail}\n--require-device was given, so this is a failure."
            self._add(replace(check, outcome="failed", detail=detail), waivable=False)
        elif self._selects_card or check.outcome == "failed":
            self._add(check)
        imports.on_device(self._env, absent, after_host_tier="host" in self._selection.tiers)
        self._run_job(replace(jobs.on_device(self._manifest), absent=absent), supervisor)

    def _run_warm_command(self, imports: ImportChecks) -> None:
        if (table := self._manifest.warm) and table["command"] and self._is_selected(warmth.OF_COMMAND):
            if "host" in self._selection.tiers:
                imports.try_as_another_uid()
            absent = "" if self._card[1] else self._lack_of_card()
            not_run = Check(warmth.OF_COMMAND, "not-run", absent)
            self._add(not_run if absent else warmth.of_command(table, self._env, self._stop))

    @cached_property
    def _card(self) -> tuple[Check, list[str]]:
        if self._manifest.device == "cpu":
            return Check(CARD, "passed", "the host is the device"), []
        if self._stubs:
            return Check(CARD, "not-run", f"no {self._manifest.device} driver is in the container"), []
        with self._supervisor() as supervisor:
            check, cards = card.find(self._manifest, supervisor, self._env)
        return card.unless_driverless(check, self._placeholders), cards

    def _lack_of_card(self) -> str:
        check = self._card[0]
        return "" if check.outcome == "passed" else _why_not(check)

    def _add(self, check: Check, *, waivable: bool = True) -> None:
        check = replace(check, detail=self._redact(check.detail))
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
