"""What is timed. Widths are Llama 3 8B's on an accelerator, and a small fraction of them on a CPU."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.nn import Parameter, functional

from kiln_selftest import new_process
from kiln_selftest.search_path import package_folder

TOKENS = (1024, 2048, 4096, 8192)
TRAINING_MODES = ("forward", "backward", "both", "no-grad")
_SEQUENCES = 8  # that attention's tokens are split into


@dataclass(frozen=True)
class Model:
    device: torch.device
    dtype: torch.dtype
    hidden: int
    intermediate: int
    vocabulary: int
    heads: int
    kv_heads: int

    @classmethod
    def on(cls, device: torch.device) -> "Model":
        if device.type == "cpu":
            return cls(device, torch.float32, 64, 256, 256, heads=2, kv_heads=1)
        return cls(device, torch.bfloat16, 4096, 14336, 128256, heads=32, kv_heads=8)

    @property
    def head_size(self) -> int:
        return self.hidden // self.heads

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return (
            f"{dtype}, hidden {self.hidden}, intermediate {self.intermediate}, "
            f"vocabulary {self.vocabulary}, {self.heads}/{self.kv_heads} heads of {self.head_size}"
        )

    def random(self, *shape: int, grad: bool = True) -> torch.Tensor:
        return torch.randn(shape, device=self.device, dtype=self.dtype, requires_grad=grad)

    def labels(self, tokens: int) -> torch.Tensor:
        return torch.randint(self.vocabulary, (tokens,)).to(self.device)


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    provider: str


@dataclass(frozen=True)
class Workload:
    """`calls` gives the ways to run it at a size, best first. The first that has a backend is used."""

    calls: Callable[[Model, int], list[Call]]
    sizes: tuple[int, ...] = TOKENS
    unit: str = "tokens"
    modes: tuple[str, ...] = TRAINING_MODES


def _liger_or_compiled(
    model: Model, tokens: int, liger_name: str, plain: Callable[..., Any], *arguments: Any
) -> list[Call]:
    for tensor in arguments:  # one graph for every token count, as a server would have
        if isinstance(tensor, torch.Tensor) and tokens in tensor.shape and not isinstance(tensor, Parameter):
            torch._dynamo.maybe_mark_dynamic(tensor, tensor.shape.index(tokens))
    calls = [Call(_compiled(plain), arguments, "torch.compile")]
    if model.device.type != "cpu" and package_folder("liger_kernel"):
        ops = importlib.import_module("liger_kernel.transformers.functional")
        calls.insert(0, Call(getattr(ops, liger_name), arguments, "Liger"))
    return calls


@cache
def _compiled(function: Callable[..., Any]) -> Any:
    return torch.compile(function, fullgraph=True)


def _plain_swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return functional.silu(gate) * up


def _swiglu(model: Model, tokens: int) -> list[Call]:
    gate, up = model.random(tokens, model.intermediate), model.random(tokens, model.intermediate)
    return _liger_or_compiled(model, tokens, "liger_swiglu", _plain_swiglu, gate, up)


def _plain_rms_norm(x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon)).to(x.dtype) * weight


def _rms_norm(model: Model, tokens: int) -> list[Call]:
    x, weight = model.random(tokens, model.hidden), Parameter(model.random(model.hidden))
    return _liger_or_compiled(model, tokens, "liger_rms_norm", _plain_rms_norm, x, weight, 1e-6)


def _plain_rope(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
    def turn(x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    return turn(q), turn(k)


def _rope(model: Model, tokens: int) -> list[Call]:
    q, k = (
        model.random(1, tokens, heads, model.head_size, grad=False).transpose(1, 2).requires_grad_()
        for heads in (model.heads, model.kv_heads)
    )
    angles = model.random(1, tokens, model.head_size // 2, grad=False).repeat(1, 1, 2)
    return _liger_or_compiled(model, tokens, "liger_rope", _plain_rope, q, k, angles.cos(), angles.sin())


def _plain_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.float(), labels)


def _cross_entropy(model: Model, tokens: int) -> list[Call]:
    arguments = model.random(tokens, model.vocabulary), model.labels(tokens)
    return _liger_or_compiled(model, tokens, "liger_cross_entropy", _plain_cross_entropy, *arguments)


def _plain_linear_cross_entropy(x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return _plain_cross_entropy(x @ weight.T, labels)


def _linear_cross_entropy(model: Model, tokens: int) -> list[Call]:
    weight = Parameter(model.random(model.vocabulary, model.hidden, grad=False) * model.hidden**-0.5)
    arguments = model.random(tokens, model.hidden), weight, model.labels(tokens)
    liger_name = "liger_fused_linear_cross_entropy"
    return _liger_or_compiled(model, tokens, liger_name, _plain_linear_cross_entropy, *arguments)


def _sampling(model: Model, rows: int) -> list[Call]:
    categories = 16_384 if model.device.type == "cpu" else 151_936
    probabilities = torch.randn(rows, categories, device=model.device).softmax(-1)
    if package_folder("kiln_compat"):
        return [Call(importlib.import_module("kiln_compat.ops").sample, (probabilities,), "kiln_compat")]
    return [Call(torch.multinomial, (probabilities, 1), "torch")]


def _attention(model: Model, tokens: int) -> list[Call]:
    q, k, v = (model.random(tokens, model.heads, model.head_size, grad=False) for _ in range(3))
    length = tokens // _SEQUENCES
    batched = [x.unflatten(0, (_SEQUENCES, length)).transpose(1, 2) for x in (q, k, v)]
    sdpa = Call(lambda: functional.scaled_dot_product_attention(*batched, is_causal=True), (), "torch")
    if not package_folder("kiln_compat"):
        return [sdpa]
    attend = importlib.import_module("kiln_compat").flash_attn_varlen_func
    offsets = torch.arange(0, tokens + 1, length, dtype=torch.int32).to(model.device)
    ours = Call(lambda: attend(q, k, v, offsets, offsets, length, length, causal=True), (), "kiln_compat")
    return [ours, sdpa]  # kiln_compat refuses a device that it does not know


WORKLOADS = {
    "swiglu": Workload(_swiglu),
    "rms-norm": Workload(_rms_norm),
    "rope": Workload(_rope),
    "cross-entropy": Workload(_cross_entropy),
    "fused-linear-cross-entropy": Workload(_linear_cross_entropy),
    "sampling": Workload(_sampling, (1, 8, 64, 256), "rows", ("no-grad",)),
    "attention": Workload(_attention, modes=("no-grad",)),
    "import": Workload(lambda *_: [Call(new_process.run, ("import torch",), "python")], (1,), "", ("no-grad",)),
}
