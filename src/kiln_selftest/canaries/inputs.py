"""Inputs that are the same on every device and in every run."""

from collections.abc import Callable

import torch

Tolerance = Callable[[object], float]


def normal(*shape: int, seed: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))
