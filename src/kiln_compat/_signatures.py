"""A wrapper is only safe around what it was written for."""

import inspect
from collections.abc import Callable

from kiln_compat._activation import NotApplicable


def parameters_of(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)


def require_parameters(target: str, parameters: list[str], wrapper: Callable[..., object]) -> None:
    expected = parameters_of(wrapper)
    if parameters != expected:
        raise NotApplicable(
            f"the signature of {target} is ({', '.join(parameters)}), "
            f"but the patch was written for ({', '.join(expected)})"
        )
