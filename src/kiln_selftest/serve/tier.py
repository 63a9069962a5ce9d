"""The serve tier's checks, in order. One server outlives them all."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from kiln_selftest import explain
from kiln_selftest.keywords import selects
from kiln_selftest.report import Check
from kiln_selftest.serve import answers, evaluation, log, server
from kiln_selftest.serve.client import Client, ServerError, pick
from kiln_selftest.serve.options import ServeConfig

_START, _EVAL, _ALIVE = "serve.start", "serve.eval", "serve.alive"


def run(config: ServeConfig, keyword: str | None, add: Callable[[Check], None]) -> dict[str, object]:
    """Report each check through `add`, and return what joins the report's `environment`."""
    facts: dict[str, object] = {"model": config.model}
    asked = {name: ask for name, ask in _questions(config, facts).items() if selects(keyword, name)}
    scans = {f"serve.log[{name}]": sign for name, sign in log.SIGNS.items()}
    scans = {name: sign for name, sign in scans.items() if selects(keyword, name)}
    if not (asked or scans or selects(keyword, _START) or selects(keyword, _ALIVE)):
        return {}

    with ExitStack() as cleanup:
        started, process = time.monotonic(), None
        try:
            process = cleanup.enter_context(server.running(config))
            process.await_health()
        except ServerError as error:
            detail = explain.with_output(str(error), process.log() if process else "")
            add(Check(_START, "failed", detail, time.monotonic() - started))
            for name in (*asked, _ALIVE, *scans):
                add(Check(name, "not-run", f"{_START} failed"))
            return {"serve": facts}
        add(Check(_START, "passed", f"serving {config.model}", time.monotonic() - started))

        client = Client(config.port, _served_name(config))
        for name, ask in asked.items():
            add(
                _attempt(name, partial(ask, client), process)
                if ask
                else Check(name, "skipped", "the model does not offer it")
            )
        add(_attempt(_ALIVE, process.require_health, process))
        printed = process.log()  # before the stop, about which servers are noisy
        for name, sign in scans.items():
            add(Check(name, *log.scan(printed, sign)))
    return {"serve": facts}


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
    return questions


def _evaluate(question_set: evaluation.QuestionSet, facts: dict[str, object], client: Client) -> str:
    facts["eval"] = score = evaluation.run(client, question_set)
    if question_set.floor is not None and score["accuracy"] < question_set.floor:
        raise ServerError(f"below the floor of {question_set.floor:g}: {evaluation.describe(score)}")
    return evaluation.describe(score)


def _attempt(name: str, ask: Callable[[], str | None], process: server.Server) -> Check:
    started, known = time.monotonic(), len(process.log())
    try:
        return Check(name, "passed", ask() or "", time.monotonic() - started)
    except ServerError as error:
        return Check(name, "failed", explain.with_output(str(error), process.log()[known:]), time.monotonic() - started)


def _served_name(config: ServeConfig) -> str:
    """A command may give the model another name. A server that lists just one has."""
    with suppress(ServerError):
        listed = Client(config.port, "", 30).get("/v1/models")
        if pick(listed, "data", 1) is None:
            return str(pick(listed, "data", 0, "id") or config.model)
    return config.model
