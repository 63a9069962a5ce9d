"""The canaries' cases, put through Liger-Kernel's public ops."""

import importlib
import inspect
from typing import Any

import torch

from kiln_selftest.canaries import launching, moe, residual, rope, row_scale, tvd
from kiln_selftest.canaries.inputs import Tolerance, normal
from kiln_selftest.closeness import require_close
from kiln_selftest.outcomes import skip


def _op(module: str, name: str, parameter: str | None = None) -> Any:
    op = getattr(importlib.import_module(f"liger_kernel.{module}"), name, None)
    if op is None:
        skip(f"this release of Liger-Kernel has no {name}")
    if parameter and parameter not in inspect.signature(op).parameters:
        skip(f"in this release of Liger-Kernel, {name} has no {parameter}")
    return op


def check_moe(device: torch.device, tolerance: Tolerance) -> None:
    """Liger keeps its permutation to itself, so the layer's output has to show it."""
    layer = _op("ops", "LigerFusedMoEFunction")
    experts = moe.routing(301, 2)
    x = normal(301, 64, seed=1).half()
    gate_up = (normal(moe.EXPERTS, 128, 64, seed=2) / 8).half()
    down = (normal(moe.EXPERTS, 64, 64, seed=3) / 8).half()
    shares = normal(301, 2, seed=4).softmax(-1).half()
    actual = layer.apply(*(tensor.to(device) for tensor in (x, gate_up, down, experts, shares)))

    gate, up = torch.einsum("th,tkih->tki", x.double(), gate_up.double()[experts]).chunk(2, -1)
    hidden = torch.nn.functional.silu(gate) * up * shares[..., None]
    expected = torch.einsum("tki,tkhi->th", hidden, down.double()[experts])
    require_close(actual, expected, tolerance(torch.float16), "The MoE layer")


def check_residual(device: torch.device, tolerance: Tolerance) -> None:
    mix = _op("transformers.functional", "liger_attn_res")
    residual.check(lambda values, weight: mix(values, weight, torch.ones_like(weight)), device, tolerance)


def check_rope(device: torch.device, tolerance: Tolerance) -> None:
    rotate = _op("transformers.functional", "liger_rope", "rotary_dim")
    rope.check(lambda x, cos, sin, size: rotate(x, x.clone(), cos, sin, rotary_dim=size)[0], device, tolerance)


def check_tvd(device: torch.device, tolerance: Tolerance, *, compiled: bool = False) -> None:
    distance = _op("transformers.functional", "liger_tvd", "shift_labels")
    if compiled:
        distance = torch.compile(distance)

    def loss(p: torch.Tensor, q: torch.Tensor, labels: torch.Tensor, reduction: str) -> Any:
        p = p.clone().requires_grad_()
        value = distance(p, q, labels, reduction)
        return value.detach(), torch.autograd.grad(value, p)[0]

    tvd.check(loss, device, tolerance)


def check_tvd_compiled(device: torch.device, tolerance: Tolerance) -> None:
    if launching.interpreted():
        skip("Dynamo cannot look into an interpreted launch")
    check_tvd(device, tolerance, compiled=True)


def check_row_scale(device: torch.device, tolerance: Tolerance) -> None:
    grpo = _op("transformers.grpo_loss", "triton_grpo_loss", "vllm_is_ratio")

    def apply(values: torch.Tensor, scales: torch.Tensor, length: int) -> torch.Tensor:
        """With no old policy and no KL term, a token's loss is minus its advantage, times the ratio."""
        logits = normal(len(values), length + 1, 32, seed=3).to(device)
        tokens = torch.zeros(len(values), length, dtype=torch.long, device=device)
        return grpo(logits, None, None, tokens, -values, beta=0.0, vllm_is_ratio=scales)[0]

    row_scale.check(apply, device, tolerance)
