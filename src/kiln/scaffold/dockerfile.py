"""A Dockerfile's instructions, split as BuildKit's parser does (frontend/dockerfile/parser/parser.go).

That parser's Python binding has no wheel for Arm, and dockerfile-parse knows no here-documents.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from kiln.scaffold import shell
from kiln.util.errors import BadInput
from kiln.util.files import read_text

_HERE_DOCUMENT = re.compile(rf"(?<!\S)\d*<<(-?)\s*([^<\s]+)(?!\S)|{shell.QUOTED}")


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
    content = read_text(path)
    escape = "`" if re.match(r"(?i)(#.*=.*\n)*#\s*escape\s*=\s*`", content) else r"\\"
    lines = enumerate(content.split("\n"), start=1)
    written = ((number, line) for number, line in lines if line.strip()[:1] not in ("", "#"))
    for number, line in written:
        while re.search(rf"(?<!{escape}){escape}[ \t]*$", line):
            line = line.rstrip()[:-1] + next(written, (0, ""))[1]
        name, text = [*line.strip().split(maxsplit=1), "", ""][:2]
        flags = []
        while flag := re.match(r"--([\w-]+)=?(\S*)\s*", text):
            flags.append((flag[1], flag[2].strip("\"'")))
            text = text[flag.end() :]
        documents = _HERE_DOCUMENT.findall(text) if name.upper() in ("RUN", "COPY", "ADD", "ONBUILD") else []
        bodies = [_body(lines, end, "\t" * len(chomp), f"{path}:{number}") for chomp, end in documents if end]
        if re.fullmatch(r"<<-?\s*\S+( +(ba)?sh\b.*)?|(ba)?sh\b[\w -]*<<-?\s*\S+", text) and len(bodies) == 1:
            text = bodies[0]
        yield Instruction(number, name.upper(), flags, text)


def _body(lines: Iterator[tuple[int, str]], word: str, indent: str, where: str) -> str:
    end, body = re.sub(r"""["'\\]""", "", word), ""
    for _, line in lines:
        if line.lstrip(indent) == end:
            return body
        body += f"{line}\n"
    raise BadInput("init.dockerfile", f"{where}: a here-document has no end", f"End it with the line {end}.")
