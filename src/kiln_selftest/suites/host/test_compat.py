"""kiln_compat: are its patches in place, and do its compiled ops get called?"""

import contextlib
import importlib.util
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest
import torch
from torch.overrides import TorchFunctionMode

from kiln_selftest import explain
from kiln_selftest.manifest import DTYPES, Manifest
from kiln_selftest.outcomes import not_run, note, record, require_none, skip
from kiln_selftest.suites import references

_SAMPLE = "kiln::sample"


def test_compat(compat: ModuleType) -> None:
    """A patch that still waits for Triton or Inductor has not had the chance to fail."""
    for module in getattr(compat._activation, "awaited_modules", list)():  # a foreign image's may be older
        with contextlib.suppress(Exception):  # it may want a card; the patch is then reported as pending
            importlib.import_module(module)
    rows = [dict(row) for row in compat.status()]
    record(compat=rows)
    require_none(
        (f"{row['name']}: {row['reason']}" for row in rows if row["state"] == "failed"),
        fix="switch the patch off with KILN_COMPAT=-name in the stack's env, and report it",
    )
    note(", ".join(f"{row['name']} {row['state']}" for row in rows if row["state"] != "skipped"))


def test_heuristics(compat: ModuleType, manifest: Manifest) -> None:
    """Record which of Inductor's matmul templates have configurations for the stack's device."""
    if manifest.device == "cpu" or not importlib.util.find_spec("kiln_compat._heuristics"):
        skip("there are no Triton templates to serve")
    try:
        keys = importlib.import_module("kiln_compat._heuristics").heuristic_keys(manifest.device)
    except Exception as error:  # a vendor's Inductor may want its card; the device tier compiles for real
        not_run(f"Inductor would not say: {explain.exception(error)}")
    record(heuristics=keys)
    note(f"{len(keys['served'])} keys served, {len(keys['missing'])} missing")


@pytest.mark.parametrize("dtype", DTYPES)
def test_ops_sample(compat: ModuleType, dtype: str) -> None:
    rows = torch.tensor(references.WEIGHTS, dtype=getattr(torch, dtype)).repeat(20_000, 1)
    draws, again = (compat.ops.sample(rows, generator=torch.Generator().manual_seed(7)) for _ in range(2))
    references.assert_drawn_from(draws.tolist(), references.WEIGHTS)
    assert torch.equal(draws, again), "one seed gave two results"


class _Calls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(str(func).removesuffix(".default").replace(".", "::"))
        return func(*args, **(kwargs or {}))


def test_ops_dispatch(compat: ModuleType, manifest: Manifest) -> None:
    """A library built for another torch can load without complaint, and register under the wrong key."""
    if manifest.foreign and manifest.ops_build is None:
        skip("the image has no compiled ops")
    compat.ops.sample(torch.ones(2, 8))  # loads the libraries
    build = manifest.ops_build or {}
    keys = ["CPU"]
    if (build.get("gpu") or {}).get("built"):
        keys.append(torch._C._dispatch_key_for_device(manifest.device))

    registered = re.findall(r"^(\w+): registered at", torch._C._dispatch_dump(_SAMPLE), re.MULTILINE)
    kernels = [key for key in registered if key not in ("debug", "Meta")]
    faults = [
        f"{_SAMPLE} has no {key} kernel; it has {', '.join(kernels) or 'none'}" for key in keys if key not in kernels
    ]
    with _Calls() as calls:  # without its kernel, ops.sample falls back to ATen
        compat.ops.sample(torch.ones(2, 8))
    if _SAMPLE not in calls.names:
        faults.append(f"kiln_compat.ops.sample does not call {_SAMPLE}")
    fix = f"rebuild the ops: they were built for torch {build.get('torch')}, and this is {torch.__version__}"
    require_none(faults, fix=fix if build else "rebuild the image: it has no compiled ops")
    note(" and ".join(keys))
