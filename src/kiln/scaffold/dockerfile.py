"""A Dockerfile's instructions, with their flags and here-documents."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from kiln.util.files import read_text

_HERE_DOCUMENT = re.compile(
    r"""^(?P<head>[ \t]*(?i:RUN|COPY|ADD)\b(?:.*\\\n)*.*?<<-?(["']?)(?P<end>\w+)\2.*\n)"""
    r"(?P<body>(?:.*\n)*?)\t*(?P=end)$",
    re.MULTILINE,
)


class Instruction(NamedTuple):
    line: int
    name: str
    flags: list[tuple[str, str]]
    text: str

    @property
    def array(self) -> list[str] | None:
        """Its words, if it is in the JSON form."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self.text, type=list[str])
        return None


def read(path: Path) -> Iterator[Instruction]:
    from dockerfile_parse import DockerfileParser  # only this needs it

    text = read_text(path).rstrip().removesuffix("\\") + "\n"
    # The parser knows no here-documents, and ends a continued instruction at an empty line. Both become comments.
    bodies = {text.count("\n", 0, found.start()): found["body"] for found in _HERE_DOCUMENT.finditer(text)}
    text = _HERE_DOCUMENT.sub(lambda found: found["head"] + "\n" * found["body"].count("\n"), text)
    text = re.sub(r"(?m)^[ \t]*$", "#", text)
    for entry in DockerfileParser(fileobj=io.BytesIO(text.encode())).structure:
        if entry["instruction"] == "COMMENT":
            continue
        flags, rest = [], entry["value"].strip()
        while flag := re.match(r"--([\w-]+)=?(\S*)\s*", rest):
            flags.append((flag[1], flag[2]))
            rest = rest[flag.end() :]
        if entry["instruction"] == "RUN" and re.fullmatch(r"<<\S+( +(ba)?sh\b.*)?|(ba)?sh\b[\w -]*<<\S+", rest):
            rest = bodies.get(entry["startline"], rest)
        yield Instruction(entry["startline"] + 1, entry["instruction"], flags, rest)
