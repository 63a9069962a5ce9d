"""Record Triton launches instead of running them."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import triton
from triton.runtime import jit


@dataclass(frozen=True)
class Variant:
    """One specialisation of a kernel: all that the compiler needs to know of a launch."""

    kernel: Any
    types: dict[str, str]
    constants: dict[str, object]
    options: dict[str, object]

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.constants.items())
        return f"{self.kernel.__name__}({settings})"


# A launch has one variant, or one for each of an autotuner's configurations.
Launch = list[Variant]

_launches: list[Launch] | None = None
_POINTEES = {
    "float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "bool": "i1",
    "int64": "i64", "int32": "i32", "int16": "i16", "int8": "i8", "uint8": "u8",
    "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5",
}  # fmt: skip


def is_recording() -> bool:
    return _launches is not None


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """Import the kernels inside the block too: Triton's own autotuner asks for a device when it is made."""
    global _launches
    _launches = []
    try:
        with mock.patch.object(jit.JITFunction, "run", _record), mock.patch.object(triton, "autotune", _tune):
            yield _launches
    finally:
        _launches = None


def _record(kernel: Any, *arguments: object, grid: object, warmup: bool, **keywords: object) -> None:
    assert _launches is not None
    named = {name: keywords.pop(name) for name in kernel.arg_names if name in keywords}
    bound = inspect.signature(kernel.fn).bind(*arguments, **named)
    bound.apply_defaults()
    types, constants = {}, {}
    for parameter, value in zip(kernel.params, bound.arguments.values(), strict=True):
        if parameter.is_constexpr or value is None:
            constants[parameter.name] = value
        else:
            types[parameter.name] = _type_of(value)
    _launches.append([Variant(kernel, types, constants, keywords)])


def _type_of(value: Any) -> str:
    if isinstance(value, bool):
        return "i1"
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    if isinstance(value, float):
        return "fp32"
    return "*" + _POINTEES[str(value.dtype).removeprefix("torch.")]


class _EveryConfiguration(jit.KernelInterface):
    def __init__(self, kernel: Any, configs: list[Any]) -> None:
        self.fn = kernel
        self.arg_names = kernel.arg_names
        self._configs = configs

    def run(self, *arguments: object, **keywords: object) -> None:
        assert _launches is not None
        first = len(_launches)
        for config in self._configs:
            self.fn.run(*arguments, **keywords, **config.all_kwargs())
        _launches[first:] = [[variant for launch in _launches[first:] for variant in launch]]


def _tune(configs: list[Any], *_: object, **__: object) -> Callable[[Any], Any]:
    return lambda kernel: _EveryConfiguration(kernel, configs) if configs else kernel
