"""A stack file as a person would write it: short lines, and comments."""

import textwrap
from collections.abc import Iterator
from typing import Any

import tomli_w

from kiln.scaffold.draft import Remark

_WIDTH = 116
_COMMENTS = {
    "extends": "For another vendor's cards, build with --vendor. `kiln list` shows the stacks.",
    "overrides": "The project asks for other versions of these than the vendor's, which stay.",
    "models": "The code loads these. Each is locked and baked in, and loads by its name with no network.",
    "files": "A folder goes in without .env, .git and what .dockerignore names.",
    "serve": "The image starts this server. So does the self-test, with no network, before the image gets a tag.",
    "answers": "A first request, guessed from the app's routes. The first build records its answer. Add your own.",
    "serve.test_env": "For the self-test only. Give the real values when the container starts.",
}
_HOW_TO_SERVE = """\
# To have the self-test start a server, give its command here, and none under [image]:
# [serve]
# default = true
# command = ["uvicorn", "main:app", "--host", "{host}", "--port", "{port}"]"""
_HOW_TO_ASK = """\
# The self-test only starts the server. To have it ask something too, write lines such as
# {"path": "/predict", "json": {"text": "Hello"}} in a file, and name it here:
# [answers]
# requests = "requests.jsonl"
# ignore = ["id", "created"]  # fields that differ in every reply"""
_HOW_TO_ADD_MODELS = """\
# A model that is named here is locked and baked in. It loads by its hub name, or from /models/NAME:
# [models]
# NAME = { source = "owner/model" }"""


def document(data: dict[str, Any], remarks: list[Remark]) -> str:
    """Empty values are left out."""
    tables = {name: value for name, value in data.items() if isinstance(value, dict)}
    blocks = [
        _list("To fix first:", [each for each in remarks if each.stops]),
        list(_keys({name: value for name, value in data.items() if name not in (*tables, "steps")})),
        *(
            [*_comment(_COMMENTS.get(name, "")), f"[{name}]", *lines]
            for name, table in tables.items()
            if (lines := list(_keys(table, keep_empty=name == "env")))
        ),
        *(["[[steps]]", *_keys(step)] for step in data["steps"]),
        [] if "answers" in data else [_HOW_TO_ASK if data["serve"] else _HOW_TO_SERVE],
        [] if data["models"] else [_HOW_TO_ADD_MODELS],
        _list("Not carried over:", [each for each in remarks if not each.stops]),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _list(title: str, remarks: list[Remark]) -> list[str]:
    lines = [line for each in remarks for line in _comment(f"- {each.subject}: {each.advice}")]
    return lines and [f"# {title}", *lines]


def _comment(text: str) -> list[str]:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)


def _keys(table: dict[str, Any], *, keep_empty: bool = False) -> Iterator[str]:
    for name, value in table.items():
        if not (value or keep_empty):
            continue
        yield from _comment(_COMMENTS.get(name, ""))
        start, line = tomli_w.dumps({name: 0}).removesuffix("0\n"), _inline(value)
        if isinstance(value, list) and len(start + line) > _WIDTH:
            line = "[\n" + "".join(f"    {_inline(each)},\n" for each in value) + "]"
        yield start + line


def _inline(value: Any) -> str:
    """tomli_w gives each item of a list its own line."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_keys(value))} }}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else tomli_w.dumps({"a": value})[4:-1]
