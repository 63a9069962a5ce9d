"""What the serve tier is asked to do. Everything is checked here, before a server is started."""

import argparse
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln_selftest.serve import evaluation, kinds
from kiln_selftest.serve.evaluation import QuestionSet
from kiln_selftest.usage import UsageError


@dataclass(frozen=True)
class ServeConfig:
    model: str  # as the server is told it
    offers: frozenset[str]
    command: list[str]
    port: int
    health: str
    startup_seconds: float
    evaluation: QuestionSet | None


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the serve tier").add_argument
    add("--model", metavar="FOLDER", help="the model to serve")
    add("--server", metavar="COMMAND", help="start this, not the stack's server; {model} {host} {port} are filled in")
    add("--offers", action="append", choices=kinds.ALL, help="a kind of request; default: told from the model's files")
    add("--eval", type=Path, metavar="FILE", help="score the model on these questions, in GSM8K's JSON lines")
    add("--shots", type=int, default=5, metavar="N", help="how many of the first questions are worked examples (5)")
    add("--questions", type=int, metavar="N", help="score at most so many")
    add("--min-accuracy", type=float, metavar="SHARE", help="fail below this, from 0 to 1")


def configure(options: argparse.Namespace, table: dict[str, Any], *, wanted: bool) -> ServeConfig | None:
    """`table` is the stack's [serve]."""
    given = [name for name in ("model", "server", "offers", "eval") if getattr(options, name)]
    if not options.eval and (options.questions, options.min_accuracy) != (None, None):
        raise UsageError("--questions and --min-accuracy belong to --eval", "add --eval FILE")
    if not wanted:
        if given:
            raise UsageError(f"--{given[0]} belongs to the serve tier", "add --tier serve")
        return None
    if not options.model or not Path(options.model).is_dir():
        raise UsageError("the serve tier needs a model's folder", "mount one, and name it with --model")
    offers = frozenset(options.offers or kinds.offered_by(Path(options.model)))
    if options.eval and "completion" not in offers:
        raise UsageError("--eval needs a model that completes text", "use another model, or add --offers completion")
    return ServeConfig(
        model=options.model,
        offers=offers,
        command=_command(options.server, table),
        port=table.get("port", 8000),
        health=table.get("health", "/health"),
        startup_seconds=table.get("timeout", 900),
        evaluation=_question_set(options) if options.eval else None,
    )


def _command(given: str | None, table: dict[str, Any]) -> list[str]:
    try:
        command = shlex.split(given) if given else table.get("command")
    except ValueError as error:
        raise UsageError(f"--server: {error}", "quote it as for a shell") from error
    if not command:
        raise UsageError(
            "this image declares no server",
            "add [serve] to its stack, or give one, as in: --server 'vllm serve {model} --port {port}'",
        )
    return command


def _question_set(options: argparse.Namespace) -> QuestionSet:
    if options.shots < 0 or (options.questions is not None and options.questions < 1):
        raise UsageError("--shots is from 0 up, and --questions from 1 up", "correct the number")
    if options.min_accuracy is not None and not 0 <= options.min_accuracy <= 1:
        raise UsageError("--min-accuracy is a share from 0 to 1", "write 0.8 for 80%")
    try:
        problems = evaluation.read(options.eval)
    except (OSError, ValueError) as error:
        fix = 'give one object a line, as in {"question": "...", "answer": "... #### 18"}'
        raise UsageError(f"{options.eval.name}: {error}", fix) from error
    if len(problems) <= options.shots:
        message = f"{options.eval.name} has {len(problems)} questions, and the first {options.shots} are examples"
        raise UsageError(message, "add questions, or lower --shots")
    examples, scored = problems[: options.shots], problems[options.shots :]
    return QuestionSet(examples, scored[: options.questions], options.min_accuracy)
