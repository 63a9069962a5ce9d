"""Shims in front of a vendor's ATen kernels. What a shim does not cover goes on to the vendor's kernel."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from kiln_compat import ops
from kiln_compat._activation import NotApplicable
from kiln_compat._devices import Device
from kiln_compat._ops import logarithm, sampling
from kiln_compat._ops.kernels import DTYPES, has_kernel
from kiln_compat._signatures import require_parameters

# Takes an operator's arguments. Returns None for a call that it leaves to the next in line.
Shim = Callable[..., torch.Tensor | None]
Draw = Callable[[torch.Tensor, int, torch.Generator | None], torch.Tensor]

_library = torch.library.Library("aten", "IMPL")
# We register once for each operator and dispatch key, however many of our patches want it.
_slots: dict[tuple[str, str], list[Shim]] = {}


def override_multinomial(device: Device) -> str:
    _claim(device, _multinomial_shims(sampling.race, max_samples=torch.inf))
    done = f"torch.multinomial on {device.type} is an exponential race of ATen operators"
    if device.assert_async_waits and not has_kernel("require", device.type):
        return f"{done}; without compiled kernels, weights are not checked during graph capture"
    return f"{done}, with no host sync"


def route_multinomial_through_sample(device: Device) -> str:
    def draw(weights: torch.Tensor, _: int, generator: torch.Generator | None) -> torch.Tensor:
        return ops.sample(weights, generator=generator).unsqueeze(-1)

    _claim(device, _multinomial_shims(draw, max_samples=1), first=True)
    return f"one-sample torch.multinomial on {device.type} is ops.sample"


def override_log(device: Device) -> str:
    if not has_kernel("log", device.type):
        raise NotApplicable(f"it needs the compiled kernels: see {device.type}_kernels")

    def log(self: torch.Tensor) -> torch.Tensor | None:
        return logarithm.log(self) if logarithm.kernel_covers(self) else None

    def log_(self: torch.Tensor) -> torch.Tensor | None:
        if self.dtype in DTYPES:
            torch.ops.kiln.log_.default(self)
            return self
        # The releases that need this patch get float64 right only out of place.
        return self.copy_(torch.log(self)) if self.dtype == torch.float64 else None

    def log_out(self: torch.Tensor, *, out: torch.Tensor) -> torch.Tensor | None:
        fits = logarithm.kernel_covers(self) and out.dtype == logarithm.result_dtype(self) and out.device == self.device
        return _write(out, logarithm.log(self)) if fits and _can_hold(out, self.shape) else None

    _claim(device, {"log": log, "log_": log_, "log.out": log_out})
    return f"torch.log and log_ on {device.type} run the compiled kernel"


def _multinomial_shims(draw: Draw, max_samples: float) -> dict[str, Shim]:
    def multinomial(
        self: torch.Tensor, num_samples: int, replacement: bool = False, *, generator: Any = None
    ) -> torch.Tensor | None:
        covered = sampling.can_race(self, num_samples, replacement) and num_samples <= max_samples
        return draw(self, num_samples, generator) if covered else None

    def multinomial_out(
        self: torch.Tensor,
        num_samples: int,
        replacement: bool = False,
        *,
        generator: Any = None,
        out: torch.Tensor,
    ) -> torch.Tensor | None:
        if out.dtype != torch.long or out.device != self.device:
            return None
        indices = multinomial(self, num_samples, replacement, generator=generator)
        return None if indices is None else _write(out, indices)

    return {"multinomial": multinomial, "multinomial.out": multinomial_out}


def _can_hold(out: torch.Tensor, shape: torch.Size) -> bool:
    """Resizing any other `out` is deprecated, and the warning is torch's to give."""
    return bool(out.shape == shape or out.numel() == 0)


def _write(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _claim(device: Device, shims: dict[str, Shim], *, first: bool = False) -> None:
    """Put every shim in front of its operator, or none of them."""
    if not hasattr(torch.library, "get_kernel"):
        raise NotApplicable(f"torch {torch.__version__} cannot pass a call on to the vendor; 2.9 can")
    key = device.dispatch_key
    for operator, shim in shims.items():
        name, _, overload = operator.partition(".")
        schema = torch._C._get_schema(f"aten::{name}", overload)
        require_parameters(f"aten::{operator}", [argument.name for argument in schema.arguments], shim)
        if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{operator}", key):
            raise NotApplicable(f"this torch has no aten::{operator} for {device.type}")
        if (operator, key) not in _slots and (owner := _overrider_of(operator, key)):
            raise NotApplicable(f"aten::{operator} is already overridden, by the kernel {owner}")

    unclaimed = [operator for operator in shims if (operator, key) not in _slots]
    kernels = {operator: torch.library.get_kernel(f"aten::{operator}", key) for operator in unclaimed}
    for operator, shim in shims.items():
        line = _slots.setdefault((operator, key), [])
        line.insert(0 if first else len(line), shim)
    for operator, kernel in kernels.items():
        _register(operator, key, kernel)


def _overrider_of(operator: str, key: str) -> str | None:
    """Where the slot's kernel was registered, if it has displaced another."""
    lines = torch._C._dispatch_dump(f"aten::{operator}").splitlines()
    entries = dict(line.split(" :: ")[0].partition(": ")[::2] for line in lines)
    return entries[key] if f"{key} (inactive)" in entries else None


def _register(operator: str, key: str, vendors_kernel: Any) -> None:
    shims = _slots[operator, key]

    @torch._disable_dynamo  # or a call after a graph break would be compiled, with other random numbers
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        for shim in shims:
            if (result := shim(*args, **kwargs)) is not None:
                return result
        return vendors_kernel.call_boxed(keys, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of any override; status() is where we say so
        _library.impl(operator, kernel, key, with_keyset=True, allow_override=True)
