"""Taking out of a host's files and a tool's output whatever identifies the machine or its users."""

import ipaddress
import re
from collections.abc import Iterable

from kiln.stack.devices import Tool

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32,}\b", re.I)
_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|(?<![\w:])[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*\w", re.I)
_SENSITIVE = r"serial|\bs/?n\b|\bv?die[ _]?id|uid\b|token|passw|secret|api.?key|authorization|host.?name|user"
# A UUID is made up anew, not dropped, since it pairs a card with its node.
_LABELLED = re.compile(rf"((?:{_SENSITIVE})[\w ]{{0,20}}[:=][ \t]*)(?!\s|\S*00000000-0000-)[^\n|]+", re.I)
_SHAPES = {
    r"\b\w+://\S+": "URL",
    r"[\w.-]+@[\w.-]+": "USER@HOST",
    r"(?<=/home/)[^/\s]+": "USER",
    r"(?i)\b[0-9a-f]{2}(?:[:-][0-9a-f]{2}){5}\b": "ADDRESS",
    r"(?i)(?<![\w/.-])(?!lib)(?:[a-z0-9-]+\.){2,}[a-z]{2,}\b": "HOST",
}
_PROCESS_TABLE = re.compile(r"^.*\b(process(es)?|pid)\b", re.I | re.M)
_PROCESS_ROW = re.compile(r"([ |]*\d+ [ |\d]*[ |])(.*?)( +\d+ ?MiB *|(?:\|[ \d]*)*)")
_TABLE_WORDS = re.compile(
    r"(?:[\s|+=():-]|\b(?:[GN]PU|Chip|P?ID|Process(?:es)?|name|memory|Usage|Mi?B|in|container|No|running|found|\d\d?)\b)*",
    re.I,
)


class Redactor:
    def __init__(self, names: Iterable[str], versions: Iterable[str]) -> None:
        """`names` are the machine's and its users'. `versions` stay, though they may look like addresses."""
        spelt = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
        self._names = re.compile(rf"(?<![a-z0-9])(?:{spelt})(?![a-z0-9])", re.I)
        self._versions = set(versions)
        self._uuids: dict[str, str] = {}

    def name(self, text: str) -> str:
        """For a path, or another single word."""
        return self._names.sub("NAME", _UUID.sub(self._uuid, text))

    def text(self, text: str) -> str:
        for shape, replacement in _SHAPES.items():
            text = re.sub(shape, replacement, text)
        return _LABELLED.sub(r"\1REMOVED", self.name(_ADDRESS.sub(self._address, text)))

    def tool_output(self, tool: Tool, output: str) -> str:
        """A command line may hold anything. So of a list of processes, only what is known to be harmless stays."""
        table = _PROCESS_TABLE.search(output)
        cards = "\n".join(match[0] for match in re.finditer(f"{tool.card}.*", output, re.MULTILINE)).splitlines()
        head, tail = (output[: table.start()], output[table.start() :]) if table else (output, "")
        lines = (line if line in cards else _without_command(tool, line) for line in tail.split("\n"))
        return self.text(head + "\n".join(lines))

    def _uuid(self, match: re.Match[str]) -> str:
        return self._uuids.setdefault(match[0].lower(), f"00000000-0000-0000-0000-{len(self._uuids):012d}")

    def _address(self, match: re.Match[str]) -> str:
        before = match.string[max(0, match.start() - 12) : match.start()]
        if match[0] in self._versions or re.search(r"(?i)version\W*$", before):
            return match[0]
        try:
            ipaddress.ip_address(match[0])
        except ValueError:  # a time, or a place on the PCI bus
            return match[0]
        return "ADDRESS"


def _without_command(tool: Tool, line: str) -> str:
    if _TABLE_WORDS.fullmatch(line):
        return line
    if row := _PROCESS_ROW.fullmatch(line):
        desktop = re.search(tool.desktop, row[2]) if tool.desktop else None
        return f"{row[1]}{desktop[0] if desktop else 'COMMAND'} {row[3]}"
    return "(a line was left out)"
