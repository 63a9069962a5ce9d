"""The vendor's own operators against float64 on the CPU."""

from collections.abc import Callable
from typing import Any

import pytest
import torch

from kiln_selftest.closeness import require_close
from kiln_selftest.manifest import DTYPES
from kiln_selftest.outcomes import not_run, note, require_none

Tolerance = Callable[[object], float]
_ROW = 2**20


@pytest.mark.parametrize("dtype", DTYPES)
def test_matmul(device: torch.device, tolerance: Tolerance, dtype: str) -> None:
    torch.manual_seed(0)
    left, right = (torch.randn(shape).to(getattr(torch, dtype)) for shape in ((130, 520), (520, 70)))
    product = left.to(device) @ right.to(device)
    note(f"error {require_close(product, left.double() @ right.double(), tolerance(dtype), 'matmul'):.1e}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax(device: torch.device, tolerance: Tolerance, dtype: str) -> None:
    torch.manual_seed(0)
    logits = (torch.randn(4, 50_257) * 4 + 100).to(getattr(torch, dtype))  # exp() alone would overflow
    error = require_close(logits.to(device).softmax(-1), logits.double().softmax(-1), tolerance(dtype), "softmax")
    note(f"error {error:.1e}")


def require_whole_equals_slices(
    operators: dict[str, Callable[[torch.Tensor], torch.Tensor]], x: torch.Tensor, tolerance: float
) -> None:
    """Row-wise operators, on the first rows and on the last, which lie past what 32 bits can index."""
    faults = []
    for name, operator in operators.items():
        whole = operator(x)
        for rows in (slice(0, 2), slice(len(x) - 3, len(x))):
            alone = operator(x[rows].clone()).cpu().double()
            if not torch.allclose(whole[rows].cpu().double(), alone, rtol=tolerance, atol=0):
                faults.append(f"{name} of the whole tensor is wrong in rows {rows.start} to {rows.stop - 1}")
        del whole
    require_none(faults, fix="keep tensors below 2^31 elements on this stack, and report it to the vendor")


def _past_two_to_the_31(device: torch.device, accelerator: Any) -> torch.Tensor:
    """Positive, and different in every row."""
    rows = 2**31 // _ROW + 2
    needed = 3 * rows * _ROW * torch.float16.itemsize
    accelerator.empty_cache()
    if (free := accelerator.mem_get_info()[0]) < needed:
        not_run(f"it needs {needed / 2**30:.0f} GiB of device memory, and {free / 2**30:.0f} GiB are free")
    torch.manual_seed(0)
    x = torch.empty(rows, _ROW, dtype=torch.float16, device=device)
    for part in x.split(128):
        part.uniform_(0.001, 0.1).mul_(torch.rand(len(part), 1, device=device) * 0.9 + 0.1)
    return x


def test_large_tensors(device: torch.device, accelerator: Any, tolerance: Tolerance) -> None:
    column = torch.full((_ROW, 8), 0.01, dtype=torch.float16, device=device)
    operators: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "mul": lambda x: x * 3,
        "log": torch.log,
        "sum": lambda x: x.sum(-1),
        "matmul": lambda x: x @ column,
    }
    require_whole_equals_slices(operators, _past_two_to_the_31(device, accelerator), tolerance(torch.float16))


def test_large_tensors_in_ops(compat: Any, device: torch.device, accelerator: Any, tolerance: Tolerance) -> None:
    x = _past_two_to_the_31(device, accelerator)
    require_whole_equals_slices({"ops.log": compat.ops.log}, x, tolerance(torch.float16))
    if any(row["name"] == f"{device.type}_kernels" and row["state"] == "applied" for row in compat.status()):
        x[-1].zero_()[12_345] = 1  # made of ATen operators, the sampler would need several times the memory
        assert compat.ops.sample(x)[-1] == 12_345, "ops.sample misread the last row"
