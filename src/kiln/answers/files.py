"""What `[answers]` puts in an image, and the reference beside the lock."""

import json
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kiln.answers import requests
from kiln.stack.model import Stack
from kiln.util import progress, toml
from kiln.util.errors import BadInput, Finding
from kiln.util.files import MIB, Files, read_text

DAMAGED = "answers.damaged"

_FORMAT = 1
_MOST_BYTES = 8 * MIB


class _Answer(Struct):
    request: str
    fingerprint: str
    status: int
    reply: Any


class _Reference(Struct):
    """Enough of kiln_selftest/answers/reference.py to refuse a damaged file before anything is built."""

    answers: dict[str, _Answer]
    recorded: dict[str, Any]
    sketches: dict[str, bytes]


def reference_path(stack: Stack) -> Path:
    return stack.path.with_suffix(".answers")


def read_reference(stack: Stack) -> str:
    """Empty if there is none yet."""
    if not (path := reference_path(stack)).exists():
        return ""
    fix = "Restore it from version control, or write it anew with `kiln record`."
    try:
        document = json.loads(text := read_text(path, _MOST_BYTES))
        if isinstance(document, dict) and "format" in document:
            toml.require_format(document, _FORMAT, path)
        msgspec.convert(document, _Reference)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise BadInput(DAMAGED, f"{path} is damaged: {error}", fix) from error
    return text


def read_requests(stack: Stack) -> list[requests.Request]:
    """Empty, where the self-test is to bring its own."""
    table, serve = stack.checks.answers, stack.service.serve
    if not (table and table.requests and serve):
        return []
    secrets = {name: os.environ.get(name, "") for name in serve.test_secrets}
    return [requests.without_secrets(each, secrets) for each in requests.read(Path(table.requests))]


def check(stack: Stack, *, records: bool = False) -> str:
    """Refuses bad requests, and returns the reference, if any. A damaged one can only be replaced."""
    if stack.checks.answers is None:
        if records:
            fix = 'Add [answers], with requests = "requests.jsonl" unless its server is OpenAI-style.'
            raise BadInput("answers.missing", f"{stack.path} has no [answers], so there is nothing to record", fix)
        return ""
    public = list(stack.service.serve.test_env.values()) if stack.service.serve else []
    requests.warn_of_literal_credentials(read_requests(stack), public)
    try:
        return read_reference(stack)
    except BadInput as error:
        if not records or error.findings[0].rule != DAMAGED:
            raise
        progress.report(Finding("note", DAMAGED, f"{error.findings[0].message}; it is recorded anew"))
        return ""


def of_image(stack: Stack) -> Files:
    if (table := stack.checks.answers) is None:
        return {}
    plan = {"ignore": table.ignore, "tolerance": table.tolerance, "requests": read_requests(stack)}
    files: Files = {"answers/plan.json": msgspec.json.encode(plan)}
    if reference := read_reference(stack) if stack.checks.reference is None else stack.checks.reference:
        files["answers/reference"] = reference.encode()
    return files
