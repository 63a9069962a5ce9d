"""Total-variation loss under torch.compile, its reduction chosen by a string or by an integer."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from kiln_selftest.canaries import launching
from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close
from kiln_selftest.outcomes import fail

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, str], tuple[torch.Tensor, torch.Tensor]]

_ROWS, _WIDTH, _IGNORED = 6, 50, -100
_REDUCTIONS = ("sum", "batchmean", "mean")


@triton.jit
def _tvd(
    p: tl.tensor, q: tl.tensor, kept: tl.tensor, count: tl.tensor, losses: tl.tensor, gradients: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, REDUCTION: tl.constexpr, SUM: tl.constexpr, MEAN: tl.constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    at, inside = row * WIDTH + columns, columns < WIDTH
    gap = tl.load(p + at, mask=inside, other=0.0) - tl.load(q + at, mask=inside, other=0.0)
    scale = 0.5 * tl.load(kept + row)
    if REDUCTION != SUM:
        scale = scale / tl.maximum(tl.load(count), 1.0)
    if REDUCTION == MEAN:
        scale = scale / WIDTH
    sign = tl.where(gap > 0, 1.0, tl.where(gap < 0, -1.0, 0.0))
    tl.store(gradients + at, scale * sign, mask=inside)
    tl.store(losses + row, scale * tl.sum(tl.abs(gap), axis=0))


def _launch(
    p: torch.Tensor, q: torch.Tensor, kept: torch.Tensor, reduction: str, by_name: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    losses, gradients = torch.zeros_like(kept), torch.zeros_like(p)
    modes = (reduction, "sum", "mean") if by_name else (_REDUCTIONS.index(reduction), 0, 2)
    _tvd[(_ROWS,)](p, q, kept, kept.sum(0, keepdim=True), losses, gradients, _WIDTH, 64, *modes)
    return losses, gradients


@cache
def _opaque_launch() -> Any:
    launch = torch.library.custom_op("kiln_selftest::tvd", _launch, mutates_args=())
    launch.register_fake(lambda p, q, kept, *_: (torch.empty_like(kept), torch.empty_like(p)))
    return launch


def _compiled(by_name: bool) -> Loss:
    # Dynamo cannot look into an interpreted launch, so there the graph calls it as an op.
    launch = _opaque_launch() if launching.interpreted() else _launch

    def loss(p: torch.Tensor, q: torch.Tensor, labels: torch.Tensor, reduction: str) -> Any:
        losses, gradients = launch(p, q, (labels != _IGNORED).float(), reduction, by_name)
        return losses.sum(), gradients

    return launching.compile_graph(loss)


def with_string(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return _compiled(by_name=True)(*arguments)


def with_integer(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return _compiled(by_name=False)(*arguments)


def check(loss: Loss, device: torch.device, tolerance: Tolerance) -> None:
    p, q = normal(_ROWS, _WIDTH, seed=1).softmax(-1), normal(_ROWS, _WIDTH, seed=2).softmax(-1)
    q[:, ::5] = p[:, ::5]
    some, none = torch.tensor([1, _IGNORED, 2, 3, _IGNORED, 4]), torch.full((_ROWS,), _IGNORED)
    cases = [(labels, reduction) for reduction in _REDUCTIONS for labels in (some, none)]
    results = [loss(p.to(device), q.to(device), labels.to(device), reduction) for labels, reduction in cases]

    for (value, gradient), (labels, reduction) in zip(results, cases, strict=True):
        value, gradient, kept = value.cpu(), gradient.cpu(), labels != _IGNORED
        if not kept.any():
            if value != 0 or gradient.ne(0).any():
                fail(f"With every row ignored, {reduction} gives {float(value)} or a gradient, not zero")
            continue
        if gradient[p == q].ne(0).any():
            fail(f"With {reduction}, the subgradient at a tie is not zero")
        exact = p.double().requires_grad_()
        divisor = {"sum": 1, "batchmean": kept.sum(), "mean": kept.sum() * _WIDTH}[reduction]
        expected = 0.5 * (exact - q)[kept].abs().sum() / divisor
        expected.backward()
        require_close(value, expected, tolerance(torch.float32), f"The {reduction} loss")
        require_close(gradient, exact.grad, tolerance(torch.float32), f"The {reduction} gradient")
