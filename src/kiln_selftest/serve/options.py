"""What the serve tier is asked to do. Everything is checked here, before a server is started."""

import argparse
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln_selftest.manifest import Manifest
from kiln_selftest.report import TIERS
from kiln_selftest.serve import evaluation, kinds, process
from kiln_selftest.serve.client import HOST
from kiln_selftest.serve.evaluation import QuestionSet
from kiln_selftest.usage import UsageError

TCP = "tcp"  # as `health`: the server is ready once its port accepts


@dataclass(frozen=True)
class ServeConfig:
    model: str  # as the server is told it
    offers: frozenset[str]
    command: list[str]
    port: int
    health: str
    startup_seconds: float
    evaluation: QuestionSet | None
    is_own: bool = False  # the server that the image starts, as the image starts it
    offers_are_guessed: bool = False  # so the server is free not to have their routes
    needs_card: bool = False
    stop_signal: str = "SIGTERM"
    stop_grace: float = 30
    memory: int = 0  # its limit in bytes, if it has one
    tolerates_tracebacks: bool = False
    records: bool = False  # its answers make a new reference, and are not held to the old one
    spawn: process.Spawn = process.spawn
    echo: process.Echo = len


def add(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the serve tier").add_argument
    add("--model", metavar="FOLDER", help="the model to serve")
    add("--server", metavar="COMMAND", help="start this, not the stack's server; {model} {host} {port} are filled in")
    add("--offers", action="append", choices=kinds.ALL, help="a kind of request; default: told from the model's files")
    add("--record", action="store_true", help="put a new reference for [answers] in the report, as kiln record does")
    add("--eval", type=Path, metavar="FILE", help="score the model on these questions, in GSM8K's JSON lines")
    add("--shots", type=int, default=5, metavar="N", help="how many of the first questions are worked examples (5)")
    add("--questions", type=int, metavar="N", help="score at most so many")
    add("--min-accuracy", type=float, metavar="SHARE", help="fail below this, from 0 to 1")


def configure(options: argparse.Namespace, manifest: Manifest, tiers: frozenset[str]) -> ServeConfig | None:
    """A whole self-test of an image that is a server starts it."""
    table = manifest.serve
    given = [name for name in ("model", "server", "offers", "eval", "record") if getattr(options, name)]
    if not options.eval and (options.questions, options.min_accuracy) != (None, None):
        raise UsageError("--questions and --min-accuracy belong to --eval", "add --eval FILE")
    if given and "serve" not in tiers:
        raise UsageError(f"--{given[0]} belongs to the serve tier", "add --tier serve")
    is_own = bool(table.get("default")) and not (options.model or options.server)
    if not ("serve" in tiers or (is_own and tiers >= set(TIERS))):
        return None
    port, stated = table.get("port", 8000), options.offers
    if is_own:
        model = next(iter(manifest.models.values())) if len(manifest.models) == 1 else ""
        stated = stated or table.get("offers")
        offers = kinds.surely_offered_by(Path(model)) if stated is None and model else stated or ()
    elif options.model and Path(options.model).is_dir():
        model = options.model
        offers = stated or kinds.offered_by(Path(model))
    else:
        raise UsageError("the serve tier needs a model's folder", "mount one, and name it with --model")
    if options.eval and "completion" not in offers:
        raise UsageError("--eval needs a model that completes text", "use another model, or add --offers completion")
    return ServeConfig(
        model=model,
        offers=frozenset(offers),
        command=manifest.starts if is_own else _filled(_command(options.server, table), model, port),
        port=port,
        health=table.get("health", "/health"),
        startup_seconds=table.get("timeout", 900),
        evaluation=_question_set(options) if options.eval else None,
        is_own=is_own,
        offers_are_guessed=is_own and stated is None,
        needs_card=is_own and table.get("needs_card", True),
        stop_signal=table.get("stop_signal", ServeConfig.stop_signal),
        stop_grace=table.get("stop_grace", ServeConfig.stop_grace),
        memory=int(os.environ.get("KILN_SELFTEST_MEMORY") or 0),
        records=options.record,
        tolerates_tracebacks=bool({"serve.log", "serve.log[traceback]"} & manifest.waive.keys()),
    )


def _filled(command: list[str], model: str, port: int) -> list[str]:
    values = {"model": model, "host": HOST, "port": str(port)}
    return [re.sub(r"\{(model|host|port)\}", lambda blank: values[blank[1]], word) for word in command]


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
