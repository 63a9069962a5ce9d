"""The three ways a canary is launched: compiled for a device, interpreted, or recorded for planning."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from kiln_selftest.ascend import recorder

Function = TypeVar("Function", bound=Callable[..., Any])


def interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def compile_graph(function: Function) -> Function:
    if recorder.is_recording():
        return function
    backend = "aot_eager" if interpreted() else "inductor"
    return cast(Function, torch.compile(function, backend=backend, fullgraph=True, dynamic=False))
