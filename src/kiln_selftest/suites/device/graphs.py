"""Graph capture, which every vendor has modelled on CUDA's."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from kiln_selftest.outcomes import lacks

Result = TypeVar("Result")


def capture(accelerator: Any, device: torch.device, work: Callable[[], Result]) -> tuple[Any, Result]:
    """The graph, and the result into which each replay writes."""
    if not hasattr(accelerator, name := f"{device.type.upper()}Graph"):
        lacks(f"torch.{device.type} has no {name}")
    accelerator.synchronize()
    with accelerator.stream(accelerator.Stream()):
        work()  # libraries set themselves up on first use, which a capture forbids
    accelerator.synchronize()
    graph = getattr(accelerator, name)()
    with accelerator.graph(graph):
        result = work()
    return graph, result
