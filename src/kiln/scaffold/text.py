"""A stack file as a person would write it: short lines, and comments."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import tomli_w

_WIDTH = 116


def comment(text: str) -> list[str]:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent="# ", subsequent_indent="#   ", break_on_hyphens=False)


def document(data: dict[str, Any], comments: dict[str, str], foot: list[str]) -> str:
    """Empty values are left out. `comments` holds one for a key or a table, by its name."""
    tables = {name: value for name, value in data.items() if isinstance(value, dict)}
    steps = [["[[steps]]", *_keys(step, {})] for step in data.get("steps", [])]
    top = {name: value for name, value in data.items() if name not in (*tables, "steps")}
    blocks = [
        list(_keys(top, comments)),
        *(
            [*comment(comments.get(name, "")), f"[{name}]", *lines]
            for name, table in tables.items()
            if (lines := list(_keys(table, {}, keep_empty=name == "env")))
        ),
        *steps,
        foot,
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _keys(table: dict[str, Any], comments: dict[str, str], *, keep_empty: bool = False) -> Iterator[str]:
    for name, value in table.items():
        if not (value or keep_empty):
            continue
        yield from comment(comments.get(name, ""))
        # JSON spells text and lists as TOML does, and on one line.
        line = tomli_w.dumps({name: 0}).removesuffix("0\n") + json.dumps(value, ensure_ascii=False)
        yield line if len(line) <= _WIDTH and line.isprintable() else tomli_w.dumps({name: value}).rstrip()
