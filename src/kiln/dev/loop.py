"""From each save to the least that makes the running service true to it: nothing, a restart, or a build."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NoReturn

from kiln.build import pipeline
from kiln.dev import service, sources
from kiln.dev.watcher import Watcher
from kiln.engine.session import Session
from kiln.formats.reports import Report
from kiln.host import allocate, launch
from kiln.selftest import configuration
from kiln.stack.model import Stack
from kiln.util import progress
from kiln.util.errors import BadInput, Finding, KilnError


class Loop:
    def __init__(
        self,
        load: Callable[[], Stack],
        session: Session,
        cards: allocate.DeviceRequest,
        request: launch.Request,
        show: Callable[[str], None],
    ) -> None:
        self._load, self._session, self._cards, self._request, self._show = load, session, cards, request, show
        self._watcher, self._running = Watcher(), ExitStack()
        self._service: service.Service | None = None
        self._snapshot: sources.Snapshot | None = None  # what the service has, or what last failed to build
        self._began, self._last_error = 0.0, ""
        self.rounds = 0

    def run(self) -> NoReturn:
        """What is wrong with the command itself ends it. Whatever a save can fix is shown, and waited out."""
        stack = self._servable()
        configuration.secrets(stack.service.serve, self._request.env)
        self._session.engine()
        with closing(self._watcher), self._running:
            self._watcher.follow(sources.watched(stack))
            while True:
                self._watcher.wait()
                try:
                    self._catch_up()
                except KilnError as error:
                    if any(finding.rule == "usage" for finding in error.findings):
                        raise
                    self._show_error(error.findings)
                except FileNotFoundError:  # in mid-save, and the rest of that save will come
                    self._snapshot = None

    def _servable(self) -> Stack:
        stack = self._load()
        if not (stack.service.serve and stack.service.serve.default):
            fix = "Give it a [serve] with a command and default = true."
            raise BadInput("dev.no-server", f"{stack.id} starts no server", fix)
        return stack

    def _catch_up(self) -> None:
        began, stack = time.monotonic(), self._servable()
        self._watcher.follow(sources.watched(stack))
        snapshot = sources.take(stack)
        changes = snapshot.changes_since(self._snapshot) if self._snapshot else None
        if changes == set() and self._snapshot and snapshot.saved == self._snapshot.saved:
            return
        self._snapshot, self._began, self.rounds = snapshot, began, self.rounds + 1
        self._last_error = ""
        if changes is not None and self._service and self._service.can_take(changes):
            self._service.restart(self.rounds, snapshot, changes)
            return
        self._service = None
        self._running.close()  # it would give answers that are no longer the stack's
        progress.reported.clear()
        image, engine = pipeline.untested_image(stack, self._session, pipeline.Options()), self._session.engine()
        self._snapshot = replace(snapshot, lock=sources.lock_of(stack))  # the build may have written it
        started = service.started(engine, image, snapshot, self._cards, self._request, self._show_outcome)
        self._service = self._running.enter_context(started)
        self._service.restart(self.rounds, snapshot)

    def _show_outcome(self, outcome: service.Outcome) -> None:
        if outcome.round != self.rounds:  # a later save has overtaken it
            return
        counts = Counter(check.outcome for check in outcome.checks)
        progress.reported.clear()
        progress.report(*Report(1, "partial", outcome.checks, {}).findings)
        if not counts["passed"] and not counts["failed"]:
            progress.say(f"the server was not started: {outcome.checks[0].detail}")
        verdict = "failed" if counts["failed"] else "passed" if counts["passed"] else "not run"
        tally = ", ".join(f"{count} {name}" for name, count in counts.items())
        self._show(f"round {outcome.round}: {verdict} in {time.monotonic() - self._began:.1f} s ({tally})")

    def _show_error(self, findings: list[Finding]) -> None:
        if repr(findings) != self._last_error:
            self._last_error = repr(findings)
            progress.reported.clear()
            progress.report(*findings)
            self._show("stopped by the error above; waiting for a save")
