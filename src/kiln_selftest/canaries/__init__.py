"""Small Triton kernels, each built on a construct that a compiler upgrade has broken.

A module holds the kernels and a `check`, which takes any implementation, so that Liger's ops face the
same cases. A `check` launches everything before it compares anything: planning for Ascend records the
launches, and runs none. This file imports neither torch nor Triton, so the list is always available.
"""

import importlib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Canary:
    name: str
    module: str
    form: str
    workaround: str = ""  # only a fragile form has one, and only the others gate

    def run(self, device: Any, tolerance: Any) -> None:
        module = importlib.import_module(f"{__name__}.{self.module}")
        module.check(getattr(module, self.form), device, tolerance)


CANARIES = (
    Canary("moe-atomic-add", "moe", "by_atomic_add"),
    Canary("moe-cumsum", "moe", "by_cumsum", "rank tokens with a scalar tl.atomic_add"),
    Canary("residual-range", "residual", "looped"),
    Canary("residual-static-range", "residual", "unrolled", "loop with tl.range, not tl.static_range"),
    Canary("rope", "rope", "rotate"),
    Canary("tvd-integer-constexpr", "tvd", "with_integer"),
    Canary("tvd-string-constexpr", "tvd", "with_string", "pass the mode as an integer constexpr"),
    Canary("row-scale-stride", "row_scale", "by_stride"),
    Canary("row-scale-modulo", "row_scale", "by_modulo", "expand the scale, and index it by its strides"),
    Canary("attention-tile", "attention", "narrow"),
    Canary(
        "attention-wide-tile",
        "attention",
        "wide",
        "launch with set_workspace_multibuffer=1, or shrink the tile",
    ),
    Canary("tensor-descriptors", "descriptors", "double", "address memory with pointers"),
)
