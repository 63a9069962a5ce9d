"""Does each kernel fit the on-chip buffers of the stack's Ascend chip?"""

import ast
import contextlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from kiln_selftest.ascend.plans import BEST_FIRST, Plan
from kiln_selftest.canaries import Canary
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import Declared, fail, note, skip, warn
from kiln_selftest.suites.triton.forms import FORMS

if TYPE_CHECKING:
    from kiln_selftest.ascend.recorder import Launch

_CAP = "set_workspace_multibuffer"


def _applies(manifest: Manifest) -> bool:
    return manifest.has_triton and "compile_target" in manifest.chip


@pytest.fixture(scope="module")
def chip(manifest: Manifest) -> str:
    if not _applies(manifest):
        skip("buffers are planned only for an Ascend chip that has Triton")
    from kiln_selftest.ascend import compiler

    if not compiler.find():
        fail(f"{compiler.PROGRAM} is not on PATH, so Triton can compile nothing for the NPU")
    return manifest.chip["compile_target"]


def _plan_all(launches: "list[Launch]", chip: str) -> Plan:
    """The worst launch decides. An autotuned one is as good as its best configuration."""
    from kiln_selftest.ascend import compiler

    worst, lines = 0, []
    for launch in {repr(launch): launch for launch in launches}.values():
        plans = [compiler.plan(variant, chip) for variant in launch]
        worst = max(worst, min(BEST_FIRST.index(plan.fit) for plan in plans))
        lines += [(plan.fit, f"{variant} on {chip}: {plan.text}") for variant, plan in zip(launch, plans, strict=True)]
    lines.sort(key=lambda line: BEST_FIRST.index(line[0]), reverse=True)
    return Plan(BEST_FIRST[worst], "\n".join(text for _, text in lines))


@pytest.mark.for_each("canary", lambda manifest: FORMS if _applies(manifest) else [])
def test_plan(canary: Canary, chip: str, manifest: Manifest) -> None:
    import torch

    from kiln_selftest.ascend import recorder

    with recorder.recording() as launches:
        try:
            canary.run(torch.device("cpu"), manifest.tolerance)
        except Declared as outcome:
            if outcome.outcome != "failed":  # nothing ran, so the comparison fails as a matter of course
                raise
    plan = _plan_all(launches, chip)
    if plan.fit == "overflow" or (canary.workaround and plan.fit != "fits"):
        fail(plan.text)
    if plan.fit != "fits":  # an error may come of compiling with no device, so the device tier decides
        warn(plan.text)
    note(plan.text)


def test_workspace_cap(chip: str) -> None:
    """What the cap does for a wide attention tile, against the compiler's four slots."""
    import torch

    from kiln_selftest.ascend import compiler, recorder
    from kiln_selftest.canaries import attention

    with recorder.recording() as launches:
        attention.wide(torch.device("cpu"))
    uncapped, capped = (compiler.plan(launches[0][0], chip, **{_CAP: count}) for count in (4, 1))
    tile = "x".join(map(str, attention.WIDE_TILE))
    text = f"{tile} on {chip}: with {_CAP}=4 it {_phrase(uncapped)}; with 1 it {_phrase(capped)}"
    if capped.fit != "fits":
        warn(text)
    note(text)


def _phrase(plan: Plan) -> str:
    return f"has a {plan.text}" if plan.fit == "overflow" else plan.text


def _user_files(manifest: Manifest) -> dict[str, Path]:
    """By their names below the folder that they share, as two folders may each hold a plans.py."""
    paths = [Path(path) for path in manifest.kernels]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return {str(path.relative_to(root)): path for path in paths}


def _user_plans(manifest: Manifest) -> list[str]:
    """`file::function` for each plan_* function; the file alone if it has none, or cannot be read."""
    found = []
    for file, path in _user_files(manifest).items():
        names = []
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            functions = (node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.FunctionDef))
            names = [f"{file}::{node.name}" for node in functions if node.name.startswith("plan_")]
        found += names or [file]
    return found


@pytest.mark.for_each("entry", _user_plans)
def test_plan_kernel(entry: str, chip: str, manifest: Manifest, monkeypatch: pytest.MonkeyPatch) -> None:
    from kiln_selftest.ascend import recorder

    file, _, function = entry.partition("::")
    path = _user_files(manifest)[file]
    spec = importlib.util.spec_from_file_location("kiln_user_kernels", path)
    assert spec and spec.loader, f"{path} is not a Python file"
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    with recorder.recording() as launches:
        spec.loader.exec_module(module)
        if function:
            getattr(module, function)()
    if not launches:
        fail(f"{entry} launches no kernel. Launch each from a function named plan_*, on CPU tensors.")
    plan = _plan_all(launches, chip)
    if plan.fit == "fallback":
        warn(f"{plan.text}\nIt will run slower. Shrink the tile, or launch with {_CAP}=1.")
    if plan.fit != "fits":
        fail(plan.text)
    note(plan.text)
