"""Asks torch for its cards, in a process of its own: a sick driver can crash or hang the asker."""

import importlib
import json
import sys
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from kiln_selftest import explain


def cards(device: str, plugin: str | None, driver_libraries: Sequence[str] = ()) -> list[dict[str, str]]:
    import torch

    if plugin:
        importlib.import_module(plugin)
    if drivers := _mapped(driver_libraries):  # now, as a library that does not suit the kernel's driver may abort
        print(describe_drivers(drivers), file=sys.stderr, flush=True)
    accelerator = getattr(torch, device)
    if not accelerator.is_available():
        return []
    return [_describe(accelerator, index) for index in range(accelerator.device_count())]


def _describe(accelerator: Any, index: int) -> dict[str, str]:
    card = {"name": accelerator.get_device_name(index)}
    # torch_npu has this function too, and returns None from it.
    if capability := getattr(accelerator, "get_device_capability", lambda _: None)(index):
        card["capability"] = ".".join(map(str, capability))
    return card


def _mapped(patterns: Sequence[str]) -> list[str]:
    paths = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted(path for path in paths if any(fnmatch(Path(path).name, pattern) for pattern in patterns))


def describe_drivers(paths: list[str]) -> str:
    return f"Driver libraries in use: {', '.join(paths)}"


def main(arguments: list[str]) -> int:
    device, plugin, *driver_libraries = arguments
    try:
        answer: dict[str, object] = {"cards": cards(device, plugin, driver_libraries)}
    except Exception as error:
        answer = {"error": explain.exception(error)}
    print("\n" + json.dumps({"event": "probed", "drivers": _mapped(driver_libraries), **answer}), flush=True)
    return 0
