"""One pytest process. It tells the supervisor what it is about to do, so that its death has a name."""

import faulthandler
import importlib
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn, TextIO

import pytest
from _pytest.config import default_plugins

from kiln_selftest import explain, keywords, manifest, outcomes, payload
from kiln_selftest.report import Check
from kiln_selftest.runner import capabilities, fixtures, lost_failures
from kiln_selftest.runner.jobs import DESELECTED, WorkerConfig

for _plugin in default_plugins:  # now, while the payload's libraries can still be imported
    importlib.import_module(f"_pytest.{_plugin}")


class Reporter:
    """The pytest plugin that turns tests into checks."""

    def __init__(self, config: WorkerConfig, stack: manifest.Manifest, channel: TextIO) -> None:
        self._stack = stack
        self._config = config
        self._job = config.job
        self._channel = channel
        self._ids: dict[str, str] = {}
        self._current = Check("", "passed")
        self._started = 0.0

    def send(self, event: str, **values: object) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        printed = os.fstat(2).st_size
        print(json.dumps({"event": event, "printed": printed, **values}), file=self._channel, flush=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        for item in items:
            check_id = self._name(item)
            while check_id in self._ids.values():  # a result must never stand in for another
                check_id += "'"
            self._ids[item.nodeid] = check_id
        collected = list(items)
        yield
        for item in set(collected) - set(items):
            if self._is_wanted(check_id := self._ids[item.nodeid]):
                self.send("result", check=asdict(Check(check_id, "skipped", DESELECTED)))
        narrowed = not all(keywords.selects(self._config.keyword, check_id) for check_id in self._ids.values())
        items[:] = [item for item in items if self._is_wanted(self._ids[item.nodeid])]
        self.send("collected", ids=[self._ids[item.nodeid] for item in items], narrowed=narrowed)

    def _is_wanted(self, check_id: str) -> bool:
        return check_id not in self._config.finished and keywords.selects(self._config.keyword, check_id)

    def _name(self, node: pytest.Item | pytest.Collector) -> str:
        tier, entry = self._job.tier, Path(self._job.paths[0])
        if self._job.user:
            inside = f"/{node.path.relative_to(entry)}" if entry in node.path.parents else ""
            _, separator, test = node.nodeid.partition("::")
            return f"{tier}.{self._job.name}{inside}{separator}{test}"
        name, bracket, parameters = node.name.removeprefix("test_").partition("[")
        return f"{tier}.{name.replace('_', '-')}{bracket}{parameters}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if self._job.user and isinstance(collector, pytest.Module):
            if self._name(collector) in self._config.finished:  # importing it ended an earlier worker
                collector.collect = list  # type: ignore[method-assign]
            else:
                self.send("importing", id=self._name(collector))
                _forget_namesake(collector.path)
        report = yield
        if not report.passed and self._name(collector) not in self._config.finished:
            check = self._check_of(self._name(collector), report.call.excinfo.value)
            self.send("result", check=asdict(check))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        fragile = None if self._job.user else item.get_closest_marker("fragile")
        self._current = Check(self._ids[item.nodeid], "passed")
        self._started = time.monotonic()
        self.send("started", id=self._current.id, workaround=fragile.args[0] if fragile else "")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self._job.absent:
            outcomes.not_run(self._job.absent)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self._job.user and report.skipped and hasattr(report, "wasxfail"):
            phase = replace(self._current, outcome="warned", detail=f"Expected to fail: {report.wasxfail}")
        elif call.excinfo is not None:
            phase = self._check_of(self._current.id, call.excinfo.value)
        elif report.failed:  # a strict xfail that passed
            phase = replace(self._current, outcome="failed", detail=str(report.longrepr))
        else:
            return report
        self._current = max(self._current, phase, key=lambda check: outcomes.BY_SEVERITY.index(check.outcome))
        return report

    def _check_of(self, check_id: str, error: BaseException) -> Check:
        if isinstance(error, pytest.Collector.CollectError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, outcomes.Declared):
            return Check(check_id, error.outcome, error.detail, **error.more)
        if isinstance(error, pytest.skip.Exception):
            if self._job.user:
                return Check(check_id, "skipped", str(error))
            return Check(check_id, "failed", f"Skipped, which the suite did not declare: {error}")
        if isinstance(error, pytest.FixtureLookupError):
            return Check(check_id, "failed", f"There is no fixture {error.argname!r}; no plugins are loaded")
        if capabilities.is_refusal(check_id, error, self._stack):
            return Check(check_id, "skipped", explain.exception(error), capability="missing")
        return Check(check_id, "failed", explain.exception(error))

    def pytest_runtest_logfinish(self) -> None:
        notes, facts = outcomes.take_remarks()
        seconds = time.monotonic() - self._started
        check = replace(self._current, detail=self._current.detail or notes, seconds=seconds)
        self.send("result", check=asdict(capabilities.judge(check, self._stack)), facts=facts)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""  # no progress dots in the output that failures quote


def _forget_namesake(path: Path) -> None:
    """Folders with no __init__.py may each have a test_model.py, and pytest would refuse the second."""
    loaded = getattr(sys.modules.get(path.stem), "__file__", None)
    if loaded and loaded != str(path) and not path.with_name("__init__.py").exists():
        del sys.modules[path.stem]


def _pytest_arguments(config: WorkerConfig) -> list[str]:
    first = Path(config.job.paths[0])
    arguments = [
        *("-c", os.devnull, "-p", "no:cacheprovider", "-p", "no:faulthandler", "-qq", "--no-summary"),
        *("--capture=no", "--color=no", "--tb=native", "--continue-on-collection-errors"),
    ]
    if config.job.user:
        root = first if first.is_dir() else first.parent
        # kiln has chosen the files already, and pytest's own list would leave out build/ and dist/.
        arguments += [f"--rootdir={root}", f"--confcutdir={root}", "-o", "norecursedirs="]
    else:
        arguments += [f"--rootdir={payload.SUITES}", "--noconftest", "--import-mode=importlib"]
    return [*arguments, *config.job.paths]


def main(arguments: list[str]) -> NoReturn:
    # Events go to the original stdout; whatever the checks print joins stderr.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1)

    config = WorkerConfig.load(Path(arguments[0]))
    stack = manifest.load(Path(config.manifest) if config.manifest else None)
    reporter = Reporter(config, stack, channel)
    plugins: list[object] = [reporter, lost_failures if config.job.user else fixtures.Fixtures(stack, config)]
    if config.job.tier == "image":  # no code under test runs here, and the checks need the payload's libraries
        with payload.own_libraries():
            status = pytest.main(_pytest_arguments(config), plugins)
    else:
        status = pytest.main(_pytest_arguments(config), plugins)
    ended = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
    if status in ended:
        reporter.send("finished")
    sys.exit(status)
