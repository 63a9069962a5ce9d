"""One round: a new server, the self-test's questions to it, and then the server left running."""

import json
import sys
from contextlib import ExitStack
from dataclasses import replace

from kiln_selftest.answers import examiner
from kiln_selftest.dev.spawning import Spawner
from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.runner import jobs
from kiln_selftest.runner.session import Selection, Session
from kiln_selftest.serve import server, tier
from kiln_selftest.serve.options import ServeConfig


class Round(Session):
    """It is made once, and each round plays it in a fork."""

    def __init__(self, stack: Manifest, config: ServeConfig, live: list[str]) -> None:
        super().__init__(stack, None, Selection(), lambda check: None)
        self.spawner = Spawner(config.command, {**server.LOGGING, **self._host_env}, live)
        self._selection = Selection(frozenset({"serve"}), serve=replace(config, spawn=self.spawner.spawn, echo=_echo))
        if config.needs_card:
            self._lack_of_card()  # takes seconds, and is remembered

    def play(self, number: int) -> None:
        """Lasts as long as the server."""
        if not self._attempt(number):
            self._checks.clear()
            self._attempt(number)

    def _attempt(self, number: int) -> bool:
        """False if the server must start again, from imports that suit it."""
        with ExitStack() as cleanup:
            serving = self._start_server(cleanup)
            assert serving
            running = serving.tier.server if serving.is_up else None
            if not self.spawner.learn(is_ready=serving.is_up):
                return False
            is_alive = running and serving.tier.ask(running)
            for job in jobs.from_user(self._manifest) if is_alive else []:
                self._run_server_tests(job, self._add)
            _tell(number, list(map(self._unless_unrecorded, self._checks)))
            if running and is_alive:
                while (status := running.process.status_within(60)) is None:
                    pass
                end = server.describe_end(status, running.config.command)
                _tell(number, [Check(tier.ALIVE, "failed", f"the server {end}")])
        return True

    def _unless_unrecorded(self, check: Check) -> Check:
        """Until a build has passed, there are no answers to compare with."""
        is_unrecorded = check.id == examiner.ID and not self._manifest.beside("answers/reference")
        return Check(check.id, "not-run", "no answers are recorded yet") if is_unrecorded else check


def _echo(data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.flush()


def _tell(number: int, checks: list[Check]) -> None:
    """A round may be killed in mid-line, so each line starts afresh."""
    sys.stdout.write(f"\n{json.dumps({'round': number, 'checks': [check.to_json() for check in checks]})}\n")
    sys.stdout.flush()
