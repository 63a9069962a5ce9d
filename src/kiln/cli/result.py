"""What a verb hands back: one answer, as text for people and as JSON for programs."""

from __future__ import annotations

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

    def remarks(self) -> str:
        """The findings, for stderr."""
        return "".join(progress.redact(progress.describe(finding)) + "\n" for finding in self.findings)

    def output(self, *, as_json: bool) -> str:
        if not as_json:
            return self.text and self.text.rstrip("\n") + "\n"
        findings = [
            Finding(each.severity, each.rule, progress.redact(each.message), progress.redact(each.fix))
            for each in self.findings
        ]
        document = msgspec.json.encode({"findings": findings, **self.fields})
        return msgspec.json.format(document, indent=2).decode() + "\n"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Columns padded with spaces, the same on a terminal and in a pipe."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
