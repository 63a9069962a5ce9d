"""The probes that judge a server's answers and its use of the card."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cache, partial

from kiln_selftest.answers import card, examiner
from kiln_selftest.answers.card import CardUse
from kiln_selftest.answers.examiner import Examiner, Subject
from kiln_selftest.answers.processes import Processes
from kiln_selftest.answers.reference import Origin
from kiln_selftest.answers.replies import Reply
from kiln_selftest.answers.requests import Request, Sender
from kiln_selftest.manifest import Manifest
from kiln_selftest.redaction import Redactor
from kiln_selftest.report import Check
from kiln_selftest.serve import coverage, media, questions, traffic
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.serve.server import Server
from kiln_selftest.serve.tier import Probe


class Answering:
    def __init__(
        self, manifest: Manifest, config: ServeConfig, env: dict[str, str], selects: Callable[[str], bool]
    ) -> None:
        self._manifest, self._config, self._env, self._selects = manifest, config, env, selects
        self.reference: str | None = None  # a new one, if it was to be recorded
        self.probes: dict[str, Probe] = {}
        if config.is_own and (folder := manifest.beside("answers")):
            judge = Examiner(folder, Origin(manifest.device, manifest.model_revisions, manifest.locked or {}))
            if any(map(selects, judge.check_ids)):
                self.probes[examiner.ID] = partial(self._examine, judge)
        if config.needs_card and manifest.device != "cpu" and selects(card.ID):
            self.probes[card.ID] = self._check_card

    def environment(self, lifetime: ExitStack) -> dict[str, str]:
        """The server's. With nothing to ask its processes, it is the image's own."""
        if not self.probes:
            return self._env
        self._processes = lifetime.enter_context(closing(Processes()))
        return self._processes.environment(self._env)

    def begin(self) -> None:
        """Before any request, so that loading the model does not count as using the card."""
        if card.ID in self.probes:
            self._card_use = CardUse(self._processes, self._manifest.device, self._manifest.driver_libraries)

    def _examine(self, judge: Examiner, server: Server) -> Iterator[Check]:
        redact = Redactor(self._manifest, self._env)
        send = partial(_noted, Sender(server.host, server.port, self._env, redact, self._manifest.timeout), server)
        model = cache(partial(questions.served_name, server))
        subject = Subject(send, self._processes, model, self._config.offers, media.RECORDING)
        if self._config.records:
            checks, self.reference = judge.record(subject)
            yield from checks
        else:
            yield from judge.replay(subject, self._selects)

    def _check_card(self, server: Server) -> Iterator[Check]:
        yield self._card_use.check(server.pids(), was_asked=bool(coverage.beyond_health(server)))


def _noted(send: Sender, server: Server, request: Request) -> Reply:
    started, reply = time.monotonic(), send(request)
    if reply.status < 400 or not request.only:  # the built-in requests try routes that a server may not have
        seconds = time.monotonic() - started
        server.traffic.note(
            traffic.Request(request.method, request.path, send.headers(request), request.body or b"", seconds)
        )
    return reply
