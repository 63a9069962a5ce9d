"""Trouble that a server survives, and shows only in its log."""

import re
from typing import NamedTuple

from kiln_selftest.outcomes import Outcome, list_faults

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(r"\b[\w.]*(Error|Exception|Exit|Interrupt)(: .*)?$")
_STAMP = re.compile(r"\d[\d:./-]{3,}")


class Sign(NamedTuple):
    pattern: str
    outcome: Outcome
    meaning: str


SIGNS = {
    "traceback": Sign(f"{re.escape(_TRACEBACK)}|Fatal Python error", "failed", "The server met an exception"),
    "compiler": Sign(
        r"BackendCompilerFailed|InductorError|CppCompileError|CompilationError|LoweringException|PTXASError"
        r"|ninja: build stopped|\bfatal error: |(?i:compilation failed|failed to compile|ub overflow)",
        "failed",
        "A compiler failed",
    ),
    "eager-fallback": Sign(
        r"WON'T CONVERT|hit config\.\w+_limit|will fall back to run on the CPU"
        r"|(?i:(fall(s|ing)?|fell) ?back to eager(?! attention))",
        "failed",
        "Code that should run compiled, or on the card, does not",
    ),
    "graph-break": Sign(r"Graph break (in|from|:|\()", "warned", "torch.compile split a graph, which costs speed"),
}


def scan(log: str, sign: Sign) -> tuple[Outcome, str]:
    lines = _COLOUR.sub("", log).splitlines()
    found: dict[str, str] = {}
    for number, line in enumerate(lines):
        if re.search(sign.pattern, line):
            if _TRACEBACK in line:
                line = next((later for later in lines[number : number + 400] if _EXCEPTION.search(later)), line)
            found.setdefault(_STAMP.sub("", line), line.strip()[:300])  # once, though each worker says it
    if not found:
        return "passed", f"none in {len(lines)} lines"
    return sign.outcome, f"{sign.meaning}:\n{list_faults(list(found.values()), limit=10)}"
