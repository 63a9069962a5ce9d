"""The `kiln::` operators, and the libraries from ops/ that implement them.

The operators have compiled kernels and nothing else, so a call that returns has run our machine code.
Falling back to ATen is the callers' business.
"""

import json
import os
from pathlib import Path

import torch

from kiln_compat._activation import NotApplicable
from kiln_compat._devices import Device

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# Pairs of operator and device type whose kernel was seen in the dispatcher.
_loaded: set[tuple[str, str]] = set()

_library = torch.library.Library("kiln", "FRAGMENT")
_OPERATORS = [
    _library.define(schema)
    for schema in (
        "sample(Tensor probs, Tensor uniform) -> Tensor",
        "log(Tensor self) -> Tensor",
        "log_(Tensor(a!) self) -> ()",
        "require(Tensor condition, str message) -> ()",
        "checked_offsets(Tensor of_queries, Tensor of_keys, SymInt query_tokens, SymInt key_tokens, "
        "SymInt max_query_length, SymInt max_key_length, bool equal_lengths) -> Tensor",
    )
]
# None has a gradient, and before torch 2.10 a plugin's device has no autograd fallback to say so.
for _name in _OPERATORS:
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
# Shapes, for the two that torch.compile keeps in its graphs.
_library.impl("sample", lambda probs, uniform: torch.empty_like(uniform, dtype=torch.long), "Meta")
_library.impl("checked_offsets", lambda of_queries, *limits: torch.empty_like(of_queries), "Meta")


def has_kernel(operator: str, device: str) -> bool:
    return (operator, device) in _loaded


def load(device: Device) -> str:
    fallback = "ops use the vendor's own ATen operators"
    if not device.has_kernels:
        raise NotApplicable(f"there are no compiled kernels for {device.type}: {fallback}")
    folder = Path(os.environ.get("KILN_OPS_DIR") or "/opt/kiln/ops")
    library = folder / f"libkiln_{device.type}.so"
    if not (folder / "build.json").exists():
        raise NotApplicable(f"{folder} holds no compiled kernels: {fallback}")
    build = json.loads((folder / "build.json").read_text())
    if build["format"] != 1:
        raise RuntimeError(f"{folder}/build.json has format {build['format']}, not 1. Rebuild the ops.")

    gpu = build["gpu"] or {}
    if gpu.get("kind") == device.type and not gpu["built"]:
        raise NotApplicable(f"the {device.type} kernels did not compile (see build.json): {fallback}")
    if device.type not in ("cpu", gpu.get("kind")):
        raise NotApplicable(f"no kernels were built for {device.type}: {fallback}")
    # Dispatch keys are renumbered between releases. A library built for another one may well load, and then
    # register its kernels for some other device.
    if build["torch"] != torch.version.__version__:
        raise RuntimeError(
            f"{library} was built for torch {build['torch']}, but this is {torch.__version__}. "
            "Restore that torch, or rebuild the image with this one."
        )

    torch.ops.load_library(str(library))
    served = [
        name
        for name in _OPERATORS
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"kiln::{name}", device.dispatch_key)
    ]
    if "sample" not in served:
        raise RuntimeError(
            f"{library} loaded, but registered no {device.dispatch_key} kernel for kiln::sample. "
            "It was probably built against another torch: rebuild the image."
        )
    _loaded.update((name, device.type) for name in served)
    return f"compiled: {', '.join(served)}" + ("" if "log" in served else "; log is ATen's")
