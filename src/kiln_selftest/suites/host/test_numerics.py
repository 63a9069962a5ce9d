"""torch's CPU kernels against references that owe nothing to torch."""

import importlib

import pytest
import torch

from kiln_selftest.closeness import require_close
from kiln_selftest.manifest import DTYPES, Manifest
from kiln_selftest.outcomes import note, skip
from kiln_selftest.suites import references

each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def _random(*shape: int, dtype: str, seed: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(getattr(torch, dtype))


def _compare(actual: torch.Tensor, expected: object, tolerance: float, what: str) -> None:
    error = require_close(actual, torch.tensor(expected, dtype=torch.float64), tolerance, what)
    note(f"error {error:.1e}")


@each_dtype
def test_matmul(dtype: str, manifest: Manifest) -> None:
    # Sizes that no vector width divides, and large enough to reach the BLAS library.
    left, right = _random(37, 131, dtype=dtype, seed=1), _random(131, 67, dtype=dtype, seed=2)
    expected = references.matmul(left.tolist(), right.tolist())
    _compare(left @ right, expected, manifest.tolerance(dtype), "matmul")


@each_dtype
def test_softmax(dtype: str, manifest: Manifest) -> None:
    logits = _random(5, 1031, dtype=dtype, seed=3) * 4
    logits[1] += 200  # overflows unless the maximum is subtracted
    logits[2, ::2] = -torch.inf
    expected = [references.softmax(row) for row in logits.tolist()]
    _compare(logits.softmax(-1), expected, manifest.tolerance(dtype), "softmax")


@each_dtype
def test_attention(dtype: str, manifest: Manifest) -> None:
    query, key, value = (_random(1, 2, 45, 32, dtype=dtype, seed=seed) for seed in (4, 5, 6))
    heads = zip(query[0].tolist(), key[0].tolist(), value[0].tolist(), strict=True)
    expected = [[references.causal_attention(*head) for head in heads]]
    actual = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    _compare(actual, expected, manifest.tolerance(dtype), "attention")


def test_sampling() -> None:
    rows = torch.tensor(references.WEIGHTS).expand(20_000, -1)
    draws, again = (torch.multinomial(rows, 1, generator=torch.Generator().manual_seed(7)) for _ in range(2))
    references.assert_drawn_from(draws.flatten().tolist(), references.WEIGHTS)
    assert torch.equal(draws, again), "one seed gave two results"


def test_device_support(manifest: Manifest) -> None:
    """torch knows the stack's device, which takes no card to see."""
    if manifest.device == "cpu":
        skip("a CPU stack has no accelerator")
    if manifest.plugin:
        importlib.import_module(manifest.plugin)
    assert hasattr(torch, manifest.device), f"there is no torch.{manifest.device}"
    backend = getattr(torch.backends, manifest.device, None)
    if manifest.plugin is None and backend is not None:
        assert backend.is_built(), f"torch {torch.__version__} was built without {manifest.device}"
