"""Lends CUDA's Triton matmul configurations to a device for which Inductor has none.

The loan is made where Inductor looks a heuristic up. Nothing is written to its registry, so whatever the
vendor registers, and whenever, comes first.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kiln_compat._activation import NotApplicable
from kiln_compat._signatures import parameters_of, require_parameters

# Template and operator. The tests compile and run every pair on every release below.
# TMA and Blackwell templates need NVIDIA's hardware, and must never be listed.
_PORTABLE = (
    ("triton::mm", "mm"),
    ("triton::mm", "addmm"),
    ("triton::mm", "int_mm"),
    ("triton::bmm", "bmm"),
    ("triton::bmm", "baddbmm"),
    ("triton::mm_plus_mm", "mm_plus_mm"),
)
_REGISTRY_MODULES = {
    "2.9": "torch._inductor.template_heuristics.registry",
    "2.10": "torch._inductor.template_heuristics.registry",
    "2.11": "torch._inductor.template_heuristics.registry",
    "2.12": "torch._inductor.template_heuristics.registry",
    "2.13": "torch._inductor.template_heuristics.registry",
    "2.14": "torch._inductor.heuristics.registry",
}

_borrowers: set[str] = set()


@dataclass(frozen=True)
class Limits:
    shared_memory: int | None  # bytes for one block; None where the device does not say
    warp_size: int
    threads_per_block: int

    def allow(self, config: dict[str, Any], element_size: int) -> bool:
        """Every pipeline stage holds a tile of each operand."""
        tiles = (config["BLOCK_M"] + config["BLOCK_N"]) * config["BLOCK_K"] * element_size
        fits = self.shared_memory is None or tiles * config["num_stages"] <= self.shared_memory
        return bool(fits and config["num_warps"] * self.warp_size <= self.threads_per_block)


class _Pruned:
    """A heuristic, without the configurations that the device cannot run."""

    def __init__(self, heuristic: Any, limits_of: Callable[[torch.device], Limits]) -> None:
        self._heuristic = heuristic
        self._limits_of = limits_of

    def __getattr__(self, name: str) -> Any:
        return getattr(self._heuristic, name)

    def get_template_configs(self, kernel_inputs: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        limits = self._limits_of(kernel_inputs.device())
        element_size = kernel_inputs.mat1mat2()[0].get_dtype().itemsize
        for config in self._heuristic.get_template_configs(kernel_inputs, *args, **kwargs):
            if limits.allow(config if isinstance(config, dict) else config.to_kwargs(), element_size):
                yield config


def lend_to(device: str, limits_of: Callable[[torch.device], Limits]) -> str:
    registry = _registry()
    if registry is None:
        raise NotApplicable(f"torch {torch.__version__} is not among those tested: {', '.join(_REGISTRY_MODULES)}")
    choices: Any = sys.modules["torch._inductor.choices"]  # the only caller; it imported the function by name
    original = choices.get_template_heuristic

    def lookup(template_name: Any, device_type: Any, op_name: Any) -> Any:
        if device_type == device and _would_borrow(registry, template_name, device, op_name):
            return _Pruned(original(template_name, "cuda", op_name), limits_of)
        return original(template_name, device_type, op_name)

    require_parameters("Inductor's get_template_heuristic", parameters_of(original), lookup)
    choices.get_template_heuristic = functools.wraps(original)(lookup)
    _borrowers.add(device)
    operators = ", ".join(operator for _, operator in _PORTABLE)
    return f"where {device} has no Triton configurations for {operators}, it gets those of CUDA's that fit"


def heuristic_keys(device: str) -> dict[str, list[str]]:
    """Which matmul templates Inductor has configurations for on this device, for the self-test's report."""
    importlib.import_module("torch._inductor.choices")
    keys: dict[str, list[str]] = {"served": [], "missing": []}
    if (registry := _registry()) is not None:
        for template, operator in _PORTABLE:
            borrowed = device in _borrowers and _would_borrow(registry, template, device, operator)
            served = borrowed or _is_registered(registry, template, device, operator)
            keys["served" if served else "missing"].append(f"{template}/{operator}")
    return keys


def _registry() -> Any:
    release = ".".join(torch.__version__.split(".")[:2])
    if release not in _REGISTRY_MODULES:
        return None
    return importlib.import_module(_REGISTRY_MODULES[release])._TEMPLATE_HEURISTIC_REGISTRY


def _is_registered(registry: Any, template: str, device: str, operator: str) -> bool:
    return any((template, on, op) in registry for on in (device, None) for op in (operator, None))


def _would_borrow(registry: Any, template: Any, device: str, operator: Any) -> bool:
    return (
        (template, operator) in _PORTABLE
        and not _is_registered(registry, template, device, operator)
        and _is_registered(registry, template, "cuda", operator)
    )
