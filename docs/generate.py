"""Rewrites the reference pages that come from the code: `.venv/bin/python docs/generate.py`.

What stands above the marker in each page is written by hand, and is kept.
"""

import json
import re
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import shtab

from kiln.cli import parser, schema
from kiln.explain import entries
from kiln.explain.entries import Entry

REFERENCE = Path(__file__).parent / "reference"
MARKER = "<!-- docs/generate.py writes the rest of this page. -->\n"
TYPES = {"string": "text", "integer": "number"}
DESCRIBED_ELSEWHERE = {"Rule": "rules.md#rules"}

Schema = dict[str, Any]


def pages() -> dict[Path, str]:
    """What each page should hold."""
    bodies = {"commands.md": commands(), "stack.md": keys("stack"), "site.md": keys("site"), "errors.md": errors()}
    return {
        REFERENCE / name: (REFERENCE / name).read_text().partition(MARKER)[0] + "\n".join([MARKER, *blocks])
        for name, blocks in bodies.items()
    }


def commands() -> Iterator[str]:
    top = parser.build(whole=True)
    *common, verbs = top._actions
    yield table(("Command", "Does"), ((f"[`{verb}`](#kiln-{verb})", text) for verb, text in parser.VERBS.items()))
    yield "## Options of every command\n"
    yield table(("Option", "Meaning"), (argument(action) for action in common if action.dest != "version"))
    for name, verb in verbs.choices.items():
        yield from command(name, verb, {action.dest for action in common})


def command(name: str, verb: ArgumentParser, common: set[str]) -> Iterator[str]:
    own = [action for action in verb._actions if action.dest not in common]
    options = ["[options]"] * any(not action.required for action in own if action.option_strings)
    needed = [in_usage(action) for action in own if action.required or not action.option_strings]
    yield f"## `kiln {name}`\n"
    yield f"{sentence(parser.VERBS[name])}\n"
    yield f"```\n{verb.usage or ' '.join(['kiln', name, *options, *needed])}\n```\n"
    main, groups = verb._action_groups[:2], verb._action_groups[2:]
    plain = [action for group in main for action in group._group_actions if action in own and action.help]
    if plain:
        yield table(("Argument", "Meaning"), map(argument, plain))
    for group in groups:
        yield table((f"Options: {group.title}", "Meaning"), map(argument, group._group_actions))
    if verb.epilog:
        yield re.sub(r": (.*)", r": `\1`", verb.epilog) + "\n"


def argument(action: Action) -> tuple[str, str]:
    words = f"{', '.join(action.option_strings)} {value(action)}".strip()
    return f"`{words}`", action.help or ""


def value(action: Action) -> str:
    if action.nargs == 0:
        return ""
    if action.choices and action.choices is not shtab.SUPPORTED_SHELLS:  # those change with shtab's release
        return "|".join(action.choices)
    return str(action.metavar or action.dest.upper())


def in_usage(action: Action) -> str:
    words = " ".join([*action.option_strings[:1], value(action)])
    return {"?": f"[{words}]", "+": f"{words}...", "*": f"[{words}...]"}.get(str(action.nargs), words)


def errors() -> Iterator[str]:
    def area(entry: Entry) -> str:
        return f"`{entry.id.partition('.')[0]}`" if "." in entry.id else "General"

    def tables(listed: Iterable[Entry]) -> Iterator[str]:
        for heading, group in groupby(listed, area):
            yield f"### {heading}\n"
            yield table(("Id", "Means", "What to do"), ((f"`{each.id}`", each.means, each.fix) for each in group))

    yield "## Errors, warnings and notes\n"
    yield from tables(sorted(entries.findings(), key=lambda entry: "." in entry.id))
    yield "## Rules\n"
    yield from tables(entries.rules())


def keys(file: str) -> Iterator[str]:
    top = schema.run(Namespace(file=file)).fields
    yield "## Keys\n"
    yield key_table(top["properties"])
    for name, key in top["properties"].items():
        if (inner := table_in(key)) and inner not in DESCRIBED_ELSEWHERE:
            properties = top["$defs"][inner]["properties"]
            # A table such as [[when]] takes the file's own keys again.
            own = {each: about for each, about in properties.items() if about != top["properties"].get(each)}
            yield f"## `[[{name}]]`\n" if key.get("type") == "array" else f"## `[{name}]`\n"
            yield key_table(own)


def key_table(properties: dict[str, Schema]) -> str:
    def row(name: str, key: Schema) -> tuple[str, str, str, str]:
        label = f"[`{name}`]({DESCRIBED_ELSEWHERE.get(inner, f'#{name}')})" if (inner := table_in(key)) else f"`{name}`"
        default = "" if key.get("default") in (None, "", [], {}) else f"`{json.dumps(key['default'])}`"
        return label, type_of(key), default, key["description"]

    return table(("Key", "Type", "Default", "Meaning"), (row(*each) for each in sorted(properties.items())))


def table_in(key: Schema) -> str | None:
    """The name of the definition that a key refers to, alone, beside null, or in a list or table."""
    holders = [key, key.get("items", {}), key.get("additionalProperties", {})]
    options = [*holders[:2], *(option for holder in holders for option in holder.get("anyOf", []))]
    return next((option["$ref"].rpartition("/")[2] for option in options if "$ref" in option), None)


def type_of(key: Schema) -> str:
    if "$ref" in key:
        return "table"
    if "enum" in key:
        return ", ".join(f"`{choice}`" for choice in key["enum"])
    if "anyOf" in key:
        return type_of(key["anyOf"][0])  # the other is null, or the `false` that removes an entry
    if key["type"] == "array":
        return "list of tables" if "$ref" in key["items"] else "list"
    return "table" if key["type"] == "object" else TYPES.get(key["type"], key["type"])


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:], ""])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
