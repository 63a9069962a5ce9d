"""Attention against a CPU reference, at lengths where kernels have been seen to lose their mask."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from types import ModuleType
from typing import Any

import pytest
import torch

from kiln_selftest.outcomes import lacks, note, skip
from kiln_selftest.suites.device.attention import NO_LIMIT, random_tokens, require_attention, visible
from kiln_selftest.suites.device.graphs import capture

Tolerance = Callable[[object], float]


@pytest.mark.parametrize(
    ("queries", "keys", "dtype"),
    [(600, 600, "float16"), (2100, 2100, "bfloat16"), (530, 2100, "float16")],
    ids=["600", "2100", "530x2100"],
)
def test_sdpa(device: torch.device, tolerance: Tolerance, queries: int, keys: int, dtype: str) -> None:
    """Equal lengths take the causal flag, and unequal ones a mask tensor."""
    tokens = random_tokens(queries, keys, getattr(torch, dtype), heads=2, key_heads=2, head_size=64)
    mask = visible(queries, keys, NO_LIMIT, 0)
    masking = {"is_causal": True} if queries == keys else {"attn_mask": mask.to(device)}
    q, k, v = (x.transpose(0, 1)[None].contiguous().to(device) for x in tokens)
    output = torch.nn.functional.scaled_dot_product_attention(q, k, v, **masking)
    note(f"error {require_attention(output[0].transpose(0, 1), tokens, mask, tolerance(dtype)):.1e}")


@dataclass(frozen=True)
class Batch:
    queries: tuple[int, ...]
    keys: tuple[int, ...]
    window: tuple[int, int] = (NO_LIMIT, 0)
    dtype: torch.dtype = torch.float16
    key_heads: int = 2
    head_size: int = 64

    def tokens(self) -> list[torch.Tensor]:
        sizes = {"heads": 2, "key_heads": self.key_heads, "head_size": self.head_size}
        return random_tokens(sum(self.queries), sum(self.keys), self.dtype, **sizes)

    def bind(self, compat: ModuleType, tokens: list[torch.Tensor]) -> Callable[[], torch.Tensor]:
        offsets = [
            torch.tensor([0, *accumulate(lengths)], dtype=torch.int32).to(tokens[0].device)
            for lengths in (self.queries, self.keys)
        ]
        arguments = (*tokens, *offsets, max(self.queries), max(self.keys))

        def attend() -> torch.Tensor:
            try:
                return compat.flash_attn_varlen_func(*arguments, causal=self.window[1] == 0, window_size=self.window)
            except NotImplementedError as refusal:
                if _is_ours(refusal) and "does not support this device" in str(refusal):  # an outside vendor's
                    skip(str(refusal))
                raise

        return attend

    def require_right(self, output: torch.Tensor, tolerance: Tolerance) -> None:
        q, k, v = self.tokens()
        assert output.shape == q.shape, f"the output has shape {tuple(output.shape)}, not {tuple(q.shape)}"
        sequences = zip(
            output.cpu().split(self.queries), q.split(self.queries), k.split(self.keys), v.split(self.keys), strict=True
        )
        errors = [
            require_attention(part, [q, k, v], visible(len(q), len(k), *self.window), tolerance(self.dtype))
            for part, q, k, v in sequences
        ]
        note(f"error {max(errors):.1e}")


_DELAY_IN_MATMULS = 64
_FULL = (NO_LIMIT, NO_LIMIT)
_SHORT = Batch((70, 5, 130), (70, 5, 130))
BATCHES = {
    "causal": Batch((2100, 1, 600), (2100, 1, 600)),
    "grouped-heads": Batch((600, 33), (600, 33), dtype=torch.bfloat16, key_heads=1, head_size=128),
    "unequal": Batch((3, 520), (2100, 17), _FULL),
    "unequal-causal": Batch((520, 1, 40), (2100, 700, 9)),
    "window": Batch((700, 64), (700, 600), (100, 20)),
    "empty-sequences": Batch((0, 40, 0, 9), (0, 40, 0, 9)),
}


@pytest.mark.parametrize("name", BATCHES)
def test_varlen_attention(compat: ModuleType, device: torch.device, tolerance: Tolerance, name: str) -> None:
    batch = BATCHES[name]
    try:
        output = batch.bind(compat, [x.to(device) for x in batch.tokens()])()
    except NotImplementedError as refusal:
        if not _is_ours(refusal):
            raise
        lacks(str(refusal))
    batch.require_right(output, tolerance)


def test_varlen_attention_on_side_stream(
    compat: ModuleType, device: torch.device, accelerator: Any, tolerance: Tolerance
) -> None:
    """The queries arrive late, on the side stream. A kernel on any other stream reads zeros."""
    q, k, v = (x.to(device) for x in _SHORT.tokens())
    late = torch.zeros_like(q)
    attend = _SHORT.bind(compat, [late, k, v])
    busywork = torch.zeros(2048, 2048, device=device)
    attend()  # loading a kernel can wait for the whole device, so not in the midst of it
    accelerator.synchronize()
    with accelerator.stream(accelerator.Stream()):
        for _ in range(_DELAY_IN_MATMULS):
            busywork @ busywork
        late.copy_(q)
        output = attend()
    accelerator.synchronize()
    _SHORT.require_right(output, tolerance)


def test_graph_attention(compat: ModuleType, device: torch.device, accelerator: Any, tolerance: Tolerance) -> None:
    q, k, v = (x.to(device) for x in _SHORT.tokens())
    captured_q = torch.zeros_like(q)
    attend = _SHORT.bind(compat, [captured_q, k, v])

    def attend_or_refuse() -> torch.Tensor | NotImplementedError:
        captured_q.mul_(1)  # a refusal should end neither in an empty graph nor in an abandoned capture
        try:
            return attend()
        except NotImplementedError as refusal:
            if not _is_ours(refusal):
                raise
            return refusal

    graph, output = capture(accelerator, device, attend_or_refuse)
    if isinstance(output, NotImplementedError):
        lacks(str(output))
    captured_q.copy_(q)
    graph.replay()
    _SHORT.require_right(output, tolerance)


def _is_ours(refusal: NotImplementedError) -> bool:
    """torch raises the same type when a device has no kernel at all."""
    return str(refusal).startswith("flash_attn_varlen_func")
