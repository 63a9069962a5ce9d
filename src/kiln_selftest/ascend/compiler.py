"""Drive triton-ascend's own pipeline, so that the passes and flags are those of a real launch."""

import importlib
import inspect
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kiln_selftest import explain
from kiln_selftest.ascend import plans
from kiln_selftest.ascend.plans import Plan
from kiln_selftest.ascend.recorder import Variant
from kiln_selftest.search_path import package_folder

PROGRAM = "bishengir-compile"


class _Planned(BaseException):
    """Leaves the pipeline once the compiler has spoken. Triton would wrap an ordinary exception."""


def find() -> str | None:
    """The compiler, by the backend's order of preference; last, the one in the ascendnpu-ir wheel."""
    bundled = sorted(Path(triton.__file__).parent.glob(f"backends/ascend/bishengir*/bin/{PROGRAM}"))
    wheel = package_folder("ascendnpuir")
    in_wheel = shutil.which(PROGRAM, path=wheel / "bin") if wheel else None
    return str(bundled[0]) if bundled else shutil.which(PROGRAM) or in_wheel


def plan(variant: Variant, chip: str, **options: object) -> Plan:
    types = variant.types
    if "constexprs" in inspect.signature(ASTSource).parameters:  # from Triton 3.3
        types = {name: types.get(name, "constexpr") for name in variant.kernel.arg_names}
    source = ASTSource(variant.kernel, types, variant.constants)
    options = {**_defaults_on(chip), **variant.options, **options}
    try:
        with _without_device(chip):
            triton.compile(source, target=GPUTarget("npu", chip, 0), options=options)
    except _Planned as planned:
        return plans.read(*planned.args)
    except Exception as error:
        return Plan("error", f"did not compile: {explain.exception(error)}")
    return Plan("error", f"was not planned: Triton never ran {PROGRAM}")


def _defaults_on(chip: str) -> dict[str, object]:
    """Some releases choose these by the cards of the host, not by the target. They drop options that they lack."""
    if not chip.startswith(("Ascend950", "Ascend910_95")):
        return {"compile_on_910_95": False}
    return {
        "compile_on_910_95": True,
        "multibuffer": False,
        "enable_auto_bind_sub_block": False,
        "enable_select_analysis": True,
    }


@contextmanager
def _without_device(chip: str) -> Iterator[None]:
    """The last stage asks the NPU what it is, and throws away what the compiler prints. Change both."""
    run = subprocess.run

    def run_and_listen(command: Any, **keywords: Any) -> Any:
        if not isinstance(command, list) or Path(command[0]).name != PROGRAM or "-o" not in command:
            return run(command, **keywords)
        done = run(command, env=keywords.get("env"), capture_output=True, text=True, errors="replace")
        raise _Planned(done.returncode, done.stdout + done.stderr)

    utilities = importlib.import_module("triton.backends.ascend.driver").NPUUtils
    search_path = os.pathsep.join([os.path.dirname(find() or ""), os.environ.get("PATH", os.defpath)])
    with (
        mock.patch.multiple(utilities, __init__=lambda _: None, get_arch=lambda _: chip),
        mock.patch.object(subprocess, "run", run_and_listen),
        mock.patch.dict(os.environ, PATH=search_path),
    ):
        yield
