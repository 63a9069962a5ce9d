"""kiln_compat's ops on the device.

Invalid weights are not tried here: they fault the device on purpose, which no gate should do to a shared card.
"""

from collections.abc import Callable
from types import ModuleType

import pytest
import torch

from kiln_selftest.closeness import require_close
from kiln_selftest.manifest import DTYPES
from kiln_selftest.suites import references

_VOCABULARY = 151_936


@pytest.mark.parametrize("dtype", DTYPES)
def test_sample(compat: ModuleType, device: torch.device, dtype: str) -> None:
    """Each index must be where float64 arithmetic puts the generator's next number."""
    torch.manual_seed(0)
    weights = (torch.rand(8, _VOCABULARY) * (torch.rand(8, _VOCABULARY) < 0.01)).to(getattr(torch, dtype))
    torch.manual_seed(1)
    indices = compat.ops.sample(weights.to(device)).cpu()[:, None]
    torch.manual_seed(1)
    fractions = torch.rand(8, 1, device=device).cpu()

    shares = weights.double() / weights.double().sum(-1, keepdim=True)
    share, end = shares.gather(1, indices), shares.cumsum(-1).gather(1, indices)
    assert (share > 0).all(), "it drew an index that has no weight"
    miss = float(torch.maximum(end - share - fractions, fractions - end).max())
    assert miss < 1e-5, f"an index is {miss:.2g} of the total weight away from its random number"


@pytest.mark.parametrize("name", ["multinomial", "sample"])
def test_distribution(compat: ModuleType, device: torch.device, name: str) -> None:
    rows = torch.tensor(references.WEIGHTS).repeat(4000, 1).to(device)
    draw = compat.ops.sample if name == "sample" else lambda rows: torch.multinomial(rows, 1)[:, 0]
    torch.manual_seed(0)
    references.assert_drawn_from(draw(rows).tolist(), references.WEIGHTS)


@pytest.mark.parametrize(("samples", "replacement"), [(1, False), (4, False), (4, True)], ids=["1", "4", "4-replaced"])
def test_multinomial_seeds(compat: ModuleType, device: torch.device, samples: int, replacement: bool) -> None:
    weights = torch.rand(16, 1000).to(device)

    def draw(seed: int) -> list[list[list[int]]]:
        generator = torch.Generator(device).manual_seed(seed)
        return [compat.ops.multinomial(weights, samples, replacement, generator=generator).tolist() for _ in range(2)]

    first, second = draw(seed=1)
    assert first != second, "the generator does not advance"
    assert draw(seed=1) == [first, second], "the same seed drew other indices"
    assert replacement or all(len(set(row)) == samples for row in first), "an index was drawn twice"


@pytest.mark.parametrize("dtype", DTYPES)
def test_log(compat: ModuleType, device: torch.device, tolerance: Callable[[object], float], dtype: str) -> None:
    x = (torch.rand(7, 5001) * 100 + 0.01).to(getattr(torch, dtype))
    expected = x.double().log()
    for name, result in {
        "ops.log": compat.ops.log(x.to(device)),
        "ops.log_": compat.ops.log_(x.to(device, copy=True)),
        "torch.log": torch.log(x.to(device)),
    }.items():
        require_close(result, expected, tolerance(dtype), name)
