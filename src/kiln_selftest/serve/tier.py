"""The serve tier's checks, in order. One server outlives them all."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from kiln_selftest import explain
from kiln_selftest.keywords import selects
from kiln_selftest.report import Check
from kiln_selftest.serve import answers, evaluation, log, server
from kiln_selftest.serve.client import Client, NoSuchRoute, ServerError, pick
from kiln_selftest.serve.options import ServeConfig

_START, _EVAL, _ALIVE = "serve.start", "serve.eval", "serve.alive"
_LISTENS, _STOP = "serve.listens", "serve.stop"
_READ_ONLY = "Fix: the root is read-only, so point what it writes at /tmp, or set read_only = false in [serve]"
_GUESSED = "Fix: if the model is not meant for this, list what it does as `offers` in [serve], or set offers = []"


class ServeTier:
    def __init__(
        self,
        config: ServeConfig,
        user_tests: Mapping[str, Callable[[], object]],
        keyword: str | None,
        add: Callable[[Check], None],
    ) -> None:
        """Each result is reported through `add`, as `user_tests` report theirs."""
        self._config, self._user_tests, self._add = config, user_tests, add
        self._facts: dict[str, object] = {"model": config.model}
        self._selects = partial(selects, keyword)
        self._asked = {name: ask for name, ask in _questions(config, self._facts).items() if self._selects(name)}
        scans = {f"serve.log[{name}]": sign for name, sign in log.SIGNS.items()}
        self._scans = {name: sign for name, sign in scans.items() if self._selects(name)}
        self._conduct = [name for name in (_LISTENS, _STOP) if config.is_own and self._selects(name)]
        self._after_start = [*self._asked, *user_tests, *self._scans, *self._conduct]

    @property
    def is_selected(self) -> bool:
        return bool(self._after_start) or self._selects(_START) or self._selects(_ALIVE)

    def leave_out(self, reason: str, first: Iterable[str] = (_START,)) -> None:
        for name in (*first, *self._after_start, _ALIVE):
            self._add(Check(name, "not-run", reason))

    def run(self, env: dict[str, str]) -> dict[str, object]:
        """Returns what joins the report's `environment`."""
        with ExitStack() as cleanup:
            started, process = time.monotonic(), None
            try:
                process = cleanup.enter_context(server.running(self._config, env))
                process.await_health()
            except ServerError as error:
                detail = explain.with_output(str(error), process.log() if process else "")
                if self._config.is_own and os.strerror(errno.EROFS) in detail:
                    detail += f"\n{_READ_ONLY}"
                self._add(Check(_START, "failed", detail, time.monotonic() - started))
                self.leave_out(f"{_START} failed", first=())
            else:
                detail = f"serving {self._config.model}" if self._config.model else ""
                self._add(Check(_START, "passed", detail, time.monotonic() - started))
                self._examine(process)
        return self._facts

    def _examine(self, process: server.Server) -> None:
        client = Client(self._config.port, _served_name(self._config) if any(self._asked.values()) else "")
        for name, ask in self._asked.items():
            self._add(
                _attempt(name, partial(ask, client), process, guessed=self._config.offers_are_guessed)
                if ask
                else Check(name, "skipped", "the model does not offer it")
            )
        for run_entry in self._user_tests.values():
            run_entry()
        self._add(alive := _attempt(_ALIVE, process.require_health, process))
        printed = process.log()  # before the stop, about which servers are noisy
        for name, sign in self._scans.items():
            self._add(Check(name, *log.scan(printed, sign)))
        for name in self._conduct:
            if alive.outcome != "passed":
                self._add(Check(name, "not-run", f"{_ALIVE} failed"))
                continue
            check = _attempt(name, process.require_open if name == _LISTENS else process.terminate, process)
            # A sidecar may want loopback, and a cluster may wait longer.
            self._add(replace(check, outcome="warned") if check.outcome == "failed" else check)


def _questions(config: ServeConfig, facts: dict[str, object]) -> dict[str, Callable[[Client], str] | None]:
    """None stands for a kind that the model does not offer."""
    by_kind = {
        "completion": answers.completion,
        "chat": answers.chat,
        "image-chat": answers.image_chat,
        "transcription": answers.transcription,
        "speech": answers.speech,
    }
    streamed = {"chat": answers.streamed_chat, "completion": answers.streamed_completion}
    questions: dict[str, Callable[[Client], str] | None] = {
        f"serve.{kind}": ask if kind in config.offers else None for kind, ask in by_kind.items()
    }
    questions["serve.stream"] = next((ask for kind, ask in streamed.items() if kind in config.offers), None)
    if config.evaluation:
        questions[_EVAL] = partial(_evaluate, config.evaluation, facts)
    return {name: ask for name, ask in questions.items() if ask or not config.is_own}


def _evaluate(question_set: evaluation.QuestionSet, facts: dict[str, object], client: Client) -> str:
    facts["eval"] = score = evaluation.run(client, question_set)
    if question_set.floor is not None and score["accuracy"] < question_set.floor:
        raise ServerError(f"below the floor of {question_set.floor:g}: {evaluation.describe(score)}")
    return evaluation.describe(score)


def _attempt(name: str, ask: Callable[[], str | None], process: server.Server, *, guessed: bool = False) -> Check:
    started, known = time.monotonic(), len(process.log())
    try:
        return Check(name, "passed", ask() or "", time.monotonic() - started)
    except ServerError as error:
        if guessed and isinstance(error, NoSuchRoute):
            return Check(name, "skipped", f"the server does not offer it: {error}")
        detail = explain.with_output(str(error), process.log()[known:])
        return Check(name, "failed", f"{detail}\n{_GUESSED}" if guessed else detail, time.monotonic() - started)


def _served_name(config: ServeConfig) -> str:
    """A command may give the model another name. A server that lists just one has."""
    with suppress(ServerError):
        listed = Client(config.port, "", 30).get("/v1/models")
        if pick(listed, "data", 1) is None:
            return str(pick(listed, "data", 0, "id") or config.model)
    return config.model
