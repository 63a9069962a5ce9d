"""Trouble that a server survives, and shows only in its log."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kiln_selftest.inspection import programs
from kiln_selftest.outcomes import Outcome, list_faults
from kiln_selftest.report import Check
from kiln_selftest.serve import tracebacks
from kiln_selftest.serve.diagnosis import Diagnostician

_STAMP = re.compile(r"\d[\d:./-]{3,}")
# From transformers: a sentence up to version 4, and since then a table. The last is what torch's own loading returns.
_NEW_WEIGHTS = re.compile(
    r"(?:newly initialized|missing_keys=|[Mm]issing key(?:s|\(s\))(?: in state_dict)?):? ?(?P<names>\[?['\"][^\]]*)"
    r"|(?P<row>^- [\w.]+(?=: found shape )|(?<![\w.{},*])[\w.{},*]+(?:, [\w.{},*]+){0,12}(?= +\| MIS(?:SING|MATCH)\b))"
)


def _matching(pattern: str, outcome: Outcome, meaning: str, lines: list[str], _: Diagnostician) -> Check | None:
    found = {_STAMP.sub("", line): line.strip()[:300] for line in filter(re.compile(pattern).search, lines)}
    return Check("", outcome, f"{meaning}:\n{list_faults(list(found.values()), limit=10)}") if found else None


def _exceptions(lines: list[str], diagnostician: Diagnostician) -> Check | None:
    found = diagnostician.exceptions(tracebacks.parse(lines))
    found += dict.fromkeys(line.strip()[:300] for line in lines if "Fatal Python error" in line)
    return Check("", "failed", f"The server met an exception:\n{list_faults(found, limit=10)}") if found else None


def _new_weights(lines: list[str], _: Diagnostician) -> Check | None:
    names: list[str] = []
    for found in filter(None, map(_NEW_WEIGHTS.search, lines)):
        names += [found["row"].removeprefix("- ")] if found["row"] else re.findall(r"[\w.]+", found["names"] or "")
    if not names:
        return None
    meaning = "The checkpoint lacks these weights. They are random, so answers that use them change with each start"
    fix = "load the model with the class that it was saved from, or use a checkpoint that has them"
    return Check("", "warned", f"{meaning}:\n{list_faults(list(dict.fromkeys(names)), fix)}", fix=fix)


def _missing_parts(lines: list[str], _: Diagnostician) -> Check | None:
    found = programs.complaints(lines)
    detail = "\n".join(["Part of it cannot work:", *(f"{line}\nFix: {fix}" for fix, line in found.items())])
    return Check("", "warned", detail, fix="; ".join(found)) if found else None


SIGNS: dict[str, Callable[[list[str], Diagnostician], Check | None]] = {
    "traceback": _exceptions,
    "compiler": partial(
        _matching,
        r"BackendCompilerFailed|InductorError|CppCompileError|CompilationError|LoweringException|PTXASError"
        r"|ninja: build stopped|\bfatal error: |(?i:compilation failed|failed to compile|ub overflow)",
        "failed",
        "A compiler failed",
    ),
    "eager-fallback": partial(
        _matching,
        r"WON'T CONVERT|hit config\.\w+_limit|will fall back to run on the CPU"
        r"|(?i:(fall(s|ing)?|fell) ?back to eager(?! attention))",
        "failed",
        "Code that should run compiled, or on the card, does not",
    ),
    "graph-break": partial(
        _matching, r"Graph break (in|from|:|\()", "warned", "torch.compile split a graph, which costs speed"
    ),
    "weights": _new_weights,
    "missing": _missing_parts,
}


def check_id(sign: str) -> str:
    return f"serve.log[{sign}]"


def scan(sign: str, lines: list[str], diagnostician: Diagnostician) -> Check:
    check = SIGNS[sign](lines, diagnostician) or Check("", "passed", f"none in {len(lines)} lines")
    return replace(check, id=check_id(sign), waive_as=[check_id(sign)])
