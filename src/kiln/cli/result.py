"""What a verb hands back: one answer, as text for people and as JSON for programs."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kiln.util import progress
from kiln.util.errors import Finding


@dataclass
class Result:
    fields: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    findings: list[Finding] = field(default_factory=list)
    status: int = 0

    def show(self, *, as_json: bool) -> None:
        progress.report(*self.findings)
        text = self.text.rstrip("\n")
        if as_json:
            findings = sorted(progress.reported, key=lambda each: each.severity != "error")  # the cause comes first
            text = msgspec.json.format(msgspec.json.encode({"findings": findings, **self.fields})).decode()
        try:
            print(text, end="\n" if text else "", flush=True)
        except BrokenPipeError:  # `kiln list | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns padded with spaces, the same on a terminal and in a pipe."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
