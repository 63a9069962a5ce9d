"""What torch_musa needs from us, release by release."""

from __future__ import annotations

import os
import sys

import torch

from kiln_compat import _heuristics, _overrides
from kiln_compat._activation import NotApplicable, is_forced
from kiln_compat._devices import Device
from kiln_compat._versions import release_of

# From this release on, torch_musa's own multinomial and log can be captured in a graph.
_GRAPH_SAFE_FROM = (2, 11, 0, 2)


def override_multinomial(device: Device) -> str:
    _require_old_release("multinomial")
    done = _overrides.override_multinomial(device)
    _keep_torchada_from("multinomial")
    return done


def override_log(device: Device) -> str:
    _require_old_release("log")
    done = _overrides.override_log(device)
    _keep_torchada_from("log", "log_")
    return done


def borrow_heuristics(device: Device) -> str:
    return _heuristics.lend_to(device.type, _limits_of)


def _require_old_release(patch: str) -> None:
    version = getattr(sys.modules["torch_musa"], "__version__", None)
    if not is_forced(patch) and release_of("torch_musa", version) >= _GRAPH_SAFE_FROM:
        raise NotApplicable(f"torch_musa {version} has a graph-safe {patch} of its own")


def _keep_torchada_from(*operators: str) -> None:
    """torchada overrides the same slots, after it has imported torch_musa, unless these say not to."""
    os.environ.update({f"TORCHADA_DISABLE_OP_OVERRIDE_{operator}": "1" for operator in operators})


def _limits_of(device: torch.device) -> _heuristics.Limits:
    """Not every torch_musa reports these. Triton's driver does, since it refuses kernels by them."""
    index = torch.musa.current_device() if device.index is None else device.index
    card = torch.musa.get_device_properties(index)
    shared_memory = getattr(card, "shared_memory_per_block_optin", None)
    shared_memory = shared_memory or getattr(card, "shared_memory_per_block", None)
    warp_size = getattr(card, "warp_size", None)
    if not (shared_memory and warp_size):
        from triton.runtime import driver

        try:
            shared_memory = shared_memory or driver.active.utils.get_device_properties(index)["max_shared_mem"]
            warp_size = warp_size or driver.active.get_current_target().warp_size
        except (RuntimeError, AttributeError, KeyError):
            pass  # nothing is pruned by a limit we do not know; autotuning drops what does not launch
    return _heuristics.Limits(shared_memory, warp_size or 32, getattr(card, "max_threads_per_block", 1024))
