"""The OpenAI-style questions that apply to a server, as probes."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from kiln_selftest.report import Check
from kiln_selftest.serve import answers, evaluation
from kiln_selftest.serve.client import Client, NoSuchRoute, ServerError, pick
from kiln_selftest.serve.options import ServeConfig
from kiln_selftest.serve.server import Server
from kiln_selftest.serve.tier import Probe

Question = Callable[[Client], str]

_GUESSED = "Fix: if the model is not meant for this, list what it does as `offers` in [serve], or set offers = []"
_BY_KIND = {
    "completion": answers.completion,
    "chat": answers.chat,
    "image-chat": answers.image_chat,
    "transcription": answers.transcription,
    "speech": answers.speech,
}
_STREAMED = {"chat": answers.streamed_chat, "completion": answers.streamed_completion}


def probes(config: ServeConfig, facts: dict[str, object]) -> dict[str, Probe]:
    """An evaluation leaves its score in `facts`."""
    questions: dict[str, Question | None] = {
        f"serve.{kind}": ask if kind in config.offers else None for kind, ask in _BY_KIND.items()
    }
    questions["serve.stream"] = next((ask for kind, ask in _STREAMED.items() if kind in config.offers), None)
    if config.evaluation:
        questions["serve.eval"] = partial(_evaluate, config.evaluation, facts)
    return {name: partial(_ask, name, ask) for name, ask in questions.items() if ask or not config.is_own}


def _ask(name: str, question: Question | None, server: Server) -> Iterator[Check]:
    if question is None:
        yield Check(name, "skipped", "the model does not offer it")
        return
    started, is_guessed = time.monotonic(), server.config.offers_are_guessed
    client = Client(server.port, served_name(server), host=server.host, note=server.traffic.note)
    try:
        yield Check(name, "passed", question(client), time.monotonic() - started)
    except ServerError as error:
        if is_guessed and isinstance(error, NoSuchRoute):
            yield Check(name, "skipped", f"the server does not offer it: {error}")
        else:
            detail = f"{error}\n{_GUESSED}" if is_guessed else str(error)
            yield Check(name, "failed", detail, time.monotonic() - started)


def _evaluate(question_set: evaluation.QuestionSet, facts: dict[str, object], client: Client) -> str:
    facts["eval"] = score = evaluation.run(client, question_set)
    if question_set.floor is not None and score["accuracy"] < question_set.floor:
        raise ServerError(f"below the floor of {question_set.floor:g}: {evaluation.describe(score)}")
    return evaluation.describe(score)


def served_name(server: Server) -> str:
    """A command may give the model another name. A server that lists just one has."""
    with suppress(ServerError):
        listed = Client(server.port, "", 30, server.host).get("/v1/models")
        if pick(listed, "data", 1) is None:
            return str(pick(listed, "data", 0, "id") or server.config.model)
    return server.config.model
