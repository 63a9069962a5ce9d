"""torch.compile from a cold cache, down to the C++ compiler and back."""

from collections.abc import Iterator

import pytest
import torch
from torch import nn

from kiln_selftest.closeness import require_close
from kiln_selftest.inspection import toolchain
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import note, require_none, skip

_VOCABULARY, _WIDTH, _HEADS, _CONTEXT, _PROMPT = 64, 32, 2, 16, 4


@pytest.fixture(autouse=True)
def really_compiles(manifest: Manifest) -> Iterator[None]:
    if not manifest.has_compiler:
        skip(toolchain.LEFT_OUT)
    require_none(toolchain.faults(), fix=toolchain.FIX)
    # Not at the top: these take seconds, which a run narrowed to other checks should not pay.
    from torch._dynamo.utils import counters
    from torch._inductor import config, metrics

    metrics.reset()
    counters.clear()
    with torch.no_grad(), config.patch(compile_threads=1):  # each check has one file to compile
        yield
    assert not counters["inductor"]["fxgraph_cache_hit"], "the result came from a cache"
    assert metrics.generated_kernel_count, "torch.compile generated no kernel: is it switched off?"
    note(f"kernels generated: {metrics.generated_kernel_count}")


def test_compile(manifest: Manifest) -> None:
    def gated_norm(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gate * gate.sigmoid()

    x, gate = torch.randn(2, 7, 133, generator=torch.Generator().manual_seed(0))
    actual = torch.compile(gated_norm, fullgraph=True)(x, gate)
    require_close(actual, gated_norm(x.double(), gate.double()), manifest.tolerance("float32"), "the result")


class _Projection(nn.Linear):
    """Inductor generates this one, where it would call the BLAS library for nn.Linear."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x.unsqueeze(-2) * self.weight).sum(-1) + self.bias


class _Transformer(nn.Module):
    """One decoder step over a key-value cache, with fixed shapes, as a server runs it.

    The calls into torch's libraries come last. Each one in between would start another C++ file, and the compiler
    spends seconds on each file's headers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(_VOCABULARY, _WIDTH)
        self.positions = nn.Embedding(_CONTEXT, _WIDTH)
        self.mlp = nn.Sequential(_Projection(_WIDTH, 2 * _WIDTH), nn.SiLU(), _Projection(2 * _WIDTH, _WIDTH))
        self.norm = nn.LayerNorm(_WIDTH)
        self.qkv = _Projection(_WIDTH, 3 * _WIDTH)
        self.head = nn.Linear(_WIDTH, _VOCABULARY)

    def forward(self, token: torch.Tensor, position: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        x = self.tokens(token) + self.positions(position)
        qkv = self.qkv(self.norm(x + self.mlp(x))).view(3, 1, _HEADS, 1, -1)
        cache.index_copy_(3, position, qkv[1:])
        seen = (torch.arange(_CONTEXT) <= position).view(1, 1, 1, -1)
        return self.head(nn.functional.scaled_dot_product_attention(qkv[0], cache[0], cache[1], seen).reshape(1, -1))


def _decode(model: nn.Module) -> tuple[list[int], torch.Tensor]:
    cache = torch.zeros(2, 1, _HEADS, _CONTEXT, _WIDTH // _HEADS)
    tokens, logits = list(range(1, _PROMPT + 1)), []
    for position in range(_CONTEXT):
        logits.append(model(torch.tensor([tokens[position]]), torch.tensor([position]), cache))
        if position + 1 >= _PROMPT:
            tokens.append(int(logits[-1].argmax()))
    return tokens[_PROMPT:], torch.cat(logits)


def test_decode(manifest: Manifest) -> None:
    torch.default_generator.manual_seed(0)
    model = _Transformer()
    expected_tokens, expected_logits = _decode(model)
    tokens, logits = _decode(torch.compile(model, fullgraph=True))
    assert tokens == expected_tokens, "compiled and eager greedy decoding chose different tokens"
    require_close(logits, expected_logits, manifest.tolerance("float32"), "the compiled model's output")
    note(f"{len(tokens)} tokens")
