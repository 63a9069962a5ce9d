"""Puts the patch set and the card into torch.compile's cache keys, so that a warm cache cannot stand in for either.

torch.compiler.config.cache_key_tag would not do: it is the user's to set, and from torch 2.13 other threads
do not see an assignment to it.
"""

import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

from kiln_compat._activation import NotApplicable, switches
from kiln_compat._devices import Device


def fingerprint(device: Device) -> str:
    """All that decides what the patches do. Not their states: some apply after the first key is made."""
    plugin_version = getattr(sys.modules.get(device.plugin or ""), "__version__", None)
    digest = hashlib.sha256(repr((switches(), plugin_version)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _cards_of(inputs: list[Any], device: Device) -> list[str]:
    """torch's own key names the card only if it is NVIDIA's or AMD's."""
    torch = sys.modules["torch"]
    numbers = {x.device.index for x in inputs if isinstance(x, torch.Tensor) and x.device.type == device.type}
    return sorted({getattr(torch, device.type).get_device_name(number) for number in numbers})


def extend(device: Device) -> str:
    # Inductor's and AOTAutograd's keys both hash every attribute of this class.
    details = getattr(sys.modules["torch._inductor.codecache"], "FxGraphHashDetails", None)
    if details is None:
        raise NotApplicable("this torch has no FxGraphHashDetails: clear Inductor's cache when patches change")
    original = details.__init__
    tag = fingerprint(device)

    @functools.wraps(original)
    def with_patch_set(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.kiln_compat = tag
        self.kiln_cards = _cards_of(self.example_inputs, device)

    details.__init__ = with_patch_set
    return f"torch.compile's cache keys include the patch set, {tag}"
