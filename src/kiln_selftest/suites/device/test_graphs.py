"""What a decoding loop needs of graphs: replays read new inputs, draw new numbers, and obey the seed."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest
import torch

from kiln_selftest.closeness import require_close
from kiln_selftest.suites.device.graphs import capture

_ROWS, _CATEGORIES = 64, 5000


def require_sound_replays(accelerator: Any, device: torch.device, draw: Callable[[torch.Tensor], torch.Tensor]) -> None:
    weights = torch.ones(_ROWS, _CATEGORIES, device=device)
    graph, indices = capture(accelerator, device, lambda: draw(weights))

    def replays(seed: int) -> list[list[int]]:
        torch.manual_seed(seed)
        draws = []
        for _ in range(2):
            graph.replay()
            draws.append(indices.flatten().tolist())
        return draws

    first, second = replays(seed=1)
    assert first != second, "two replays drew the same indices: the generator does not advance"
    assert replays(seed=1) == [first, second], "the same seed drew other indices"
    assert replays(seed=2) != [first, second], "another seed drew the same indices"
    weights.copy_(torch.eye(_ROWS, _CATEGORIES))
    assert replays(seed=1)[0] == list(range(_ROWS)), "a replay did not read the new weights"


def test_graph_multinomial(device: torch.device, accelerator: Any) -> None:
    require_sound_replays(accelerator, device, lambda weights: torch.multinomial(weights, 1))


@pytest.mark.parametrize("name", ["multinomial", "sample"])
def test_graph_ops(compat: ModuleType, device: torch.device, accelerator: Any, name: str) -> None:
    draw = compat.ops.sample if name == "sample" else lambda weights: compat.ops.multinomial(weights, 1)
    require_sound_replays(accelerator, device, draw)


@pytest.mark.parametrize("owner", ["torch", "ops"])
def test_graph_log(
    request: pytest.FixtureRequest,
    device: torch.device,
    accelerator: Any,
    tolerance: Callable[[object], float],
    owner: str,
) -> None:
    module = request.getfixturevalue("compat").ops if owner == "ops" else torch
    x = torch.full((_ROWS, _CATEGORIES), 3.0, device=device)
    graph, result = capture(accelerator, device, lambda: module.log_(module.log(x)))
    values = torch.rand(_ROWS, _CATEGORIES) * 100 + 2
    x.copy_(values)
    graph.replay()
    require_close(result, values.double().log().log(), tolerance(torch.float32), "log under replay")
