"""The serve tier's part in a session: what the server is given, and what it is asked."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.runner import jobs
from kiln_selftest.runner.answering import Answering
from kiln_selftest.runner.jobs import Job
from kiln_selftest.serve import questions
from kiln_selftest.serve.diagnosis import Diagnostician
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.serve.server import Server
from kiln_selftest.serve.tier import Probe, ServeTier
from kiln_selftest.warm import check as warmth

RunTests = Callable[[Job, Callable[[Check], None]], None]


class Serving:
    def __init__(
        self,
        manifest: Manifest,
        config: ServeConfig,
        env: dict[str, str],
        run_tests: RunTests,
        selects: Callable[[str], bool],
        add: Callable[[Check], None],
        is_only_tier: bool,
    ) -> None:
        self._manifest, self._config, self._env = manifest, config, env
        self._run_tests, self._selects, self._add = run_tests, selects, add
        self._is_only_tier = is_only_tier
        self.facts: dict[str, object] = {"model": config.model}
        self.answering = Answering(manifest, config, env, selects)
        self.tier = ServeTier(config, self._probes(), Diagnostician(manifest), selects, add)
        self._watch = warmth.Watch(env) if manifest.warm and config.is_own else None
        self._ready: Server | None = None
        self._lifetime = ExitStack()

    @property
    def is_up(self) -> bool:
        return self._ready is not None

    @property
    def has_died(self) -> bool:
        return bool(self._ready and self._ready.has_ended)

    @property
    def log(self) -> str | None:
        return self.tier.server.log.text() if self.tier.server else None

    def start(self, redact: Callable[[str], str], cleanup: ExitStack) -> None:
        lifetime = cleanup.enter_context(self._lifetime)
        if self.tier.start(self.answering.environment(lifetime), redact, lifetime):
            self._ready = self.tier.server
            self.answering.begin()

    def finish(self) -> None:
        if self._ready:
            self.tier.examine(self._ready)
        self._lifetime.close()
        if self._watch and self._selects(name := warmth.OF_SERVER):
            self._add(self._watch.result(name) if self.is_up else Check(name, "not-run", "no server ran"))

    def _probes(self) -> dict[str, Probe]:
        """Whatever is asked of the running server, in order."""
        probes = {
            name: probe for name, probe in questions.probes(self._config, self.facts).items() if self._selects(name)
        }
        for job in jobs.against_server(self._manifest) if self._config.is_own else []:
            # -k may name a test that only pytest could find, which is worth a server if no other tier is asked for.
            if self._is_only_tier or self._selects(job.id):
                probes[job.id] = partial(self._run_entry, job)
        return probes | self.answering.probes

    def _run_entry(self, job: Job, server: Server) -> Iterator[Check]:
        results: list[Check] = []
        with server.traffic.relayed((server.host, server.port)) as url:
            self._run_tests(replace(job, env={"KILN_SERVE_URL": url}), results.append)
        yield from results
