"""A vendor's cards: one for each device node, with what the vendor's tool says about it."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from kiln.host.machine import Files
from kiln.stack.devices import Tool

State = Literal["idle", "busy", "unknown"]
Row = dict[str, str]


class Card(Struct, frozen=True):
    id: int  # as the vendor's runtime and --devices count
    node: str
    name: str | None = None
    chip: str | None = None
    state: State = "unknown"
    arch: str | None = None  # as the vendor's tool gives it

    def __str__(self) -> str:
        return f"{self.id} ({self.name or self.node})"


def nodes_by_number(files: Files, pattern: str) -> dict[int, str]:
    numbered = ((re.fullmatch(r"[^\d]+(\d+)", path), path) for path in files.matching(pattern))
    return dict(sorted((int(found[1]), path) for found, path in numbered if found))


def rows(pattern: str | None, output: str) -> list[Row]:
    matches = re.finditer(pattern, output, re.MULTILINE) if pattern else ()
    return [{name: value for name, value in match.groupdict().items() if value} for match in matches]


def id_of(row: Row) -> int:
    return int(row.get("id") or row["board"])


def paired(tool: Tool, listed: list[Row], nodes: Mapping[int, str], files: Files) -> dict[int, Row]:
    """The tool's rows by the number of their node."""
    numbers: dict[str, int] = {}
    if tool.numbers and tool.numbers.file:
        for path in files.matching(tool.numbers.file):
            numbers |= {row["key"]: int(row["number"]) for row in rows(tool.numbers.pattern, files[path])}
    by_number = {numbers.get(row.get("key", ""), id_of(row)): row for row in listed}
    # In a container, a tool counts from 0 whichever nodes it was given.
    if len(listed) == len(nodes) and by_number.keys() != nodes.keys():
        return dict(zip(nodes, listed, strict=True))
    return by_number


def state_of(tool: Tool, row: Row, output: str) -> State:
    """Memory counts even beside a list of processes, which lacks those of other containers."""
    lines = output.splitlines()
    work = "\n".join(line for line in lines if not (tool.desktop and re.search(tool.desktop, line)))
    for process in rows(tool.process, work):
        if all(row.get(name, value) == value for name, value in process.items()):
            return "busy"
    if row.get("used", "").isdigit():
        return "busy" if int(row["used"]) > tool.idle_mib else "idle"
    return "idle" if tool.lists_processes and tool.lists_processes in output else "unknown"
