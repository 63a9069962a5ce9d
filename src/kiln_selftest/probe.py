"""Asks torch for its cards, in a process of its own: a sick driver can crash or hang the asker."""

import importlib
import json
from typing import Any

from kiln_selftest import explain


def cards(device: str, plugin: str | None) -> list[dict[str, str]]:
    import torch

    if plugin:
        importlib.import_module(plugin)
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


def main(arguments: list[str]) -> int:
    device, plugin = arguments
    try:
        answer: dict[str, object] = {"cards": cards(device, plugin)}
    except Exception as error:
        answer = {"error": explain.exception(error)}
    print("\n" + json.dumps({"event": "probed", **answer}), flush=True)
    return 0
