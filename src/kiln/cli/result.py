"""What a verb hands back: one answer, as text for people and as JSON for programs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from kiln import progress
from kiln.findings import Finding


@dataclass
class Result:
    fields: dict[str, Any] = field(default_factory=dict)
    text: str = ""
    findings: list[Finding] = field(default_factory=list)
    status: int = 0

    def emit(self, *, as_json: bool) -> None:
        for finding in self.findings:
            progress.show(finding)
        if as_json:
            findings = [
                Finding(each.severity, each.rule, progress.redact(each.message), progress.redact(each.fix))
                for each in self.findings
            ]
            document = msgspec.json.encode({"findings": findings, **self.fields})
            print(msgspec.json.format(document, indent=2).decode())
        elif self.text:
            print(self.text.rstrip("\n"))
        sys.stdout.flush()


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns padded with spaces, the same on a terminal and in a pipe."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
