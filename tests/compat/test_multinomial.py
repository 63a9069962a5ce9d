"""ops.multinomial, and torch.multinomial where we override it, against stock torch."""

import math
import re

import pytest
import torch
from compat.builds import DEVICE

from kiln_compat import ops

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def with_out(weights, *args, **kwargs):
    out = torch.empty(0, dtype=torch.long, device=weights.device)
    assert torch.multinomial(weights, *args, **kwargs, out=out) is out
    return out


OVERRIDDEN = DEVICE == "musa" and torch.__version__ >= "2.9"
FORMS = {"ops": ops.multinomial, **({"torch": torch.multinomial, "out": with_out} if OVERRIDDEN else {})}


@pytest.fixture(params=FORMS)
def multinomial(request, device):
    return FORMS[request.param]


@pytest.fixture
def stock(device):
    """Where stock torch gives the answer. The host-memory devices draw the CPU's random numbers."""
    return device if device.type == "cuda" else torch.device("cpu")


LAYOUTS = {
    "vector": lambda x: x[0],
    "matrix": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "gaps": lambda x: x[::2, 1::3],
    "expanded": lambda x: x[:1].expand(3, -1),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("samples", "replacement"), [(1, False), (1, True), (5, False), (5, True)])
def test_same_indices_and_generator_state(multinomial, device, stock, dtype, layout, samples, replacement):
    torch.manual_seed(0)
    weights = (torch.rand(4, 700) * (torch.rand(4, 700) > 0.3) * 9).to(dtype)
    ours, theirs = torch.Generator(device).manual_seed(11), torch.Generator(stock).manual_seed(11)
    for _ in range(3):
        actual = multinomial(LAYOUTS[layout](weights.to(device)), samples, replacement, generator=ours)
        expected = torch.multinomial(LAYOUTS[layout](weights.to(stock)), samples, replacement, generator=theirs)
        assert actual.dtype == torch.long and torch.equal(actual.cpu(), expected.cpu())
    assert torch.equal(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize(
    ("shape", "samples"), [((1,), 1), ((3, 1), 1), ((2, 6), 6), ((0, 6), 2), ((2, 151_936), 1)], ids=str
)
def test_boundary_shapes_with_the_default_generator(multinomial, device, stock, shape, samples):
    weights = torch.rand(shape) + 0.01
    results = []
    for function, where in ((multinomial, device), (torch.multinomial, stock)):
        torch.manual_seed(2)
        results.append((function(weights.to(where), samples).cpu(), torch.rand(3, device=where).cpu()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_an_explicit_generator_leaves_the_default_alone(multinomial, device):
    weights = torch.ones(9, device=device)
    torch.manual_seed(4)
    expected = torch.rand(3, device=device)
    torch.manual_seed(4)
    multinomial(weights, 2, generator=torch.Generator(device))
    assert torch.equal(torch.rand(3, device=device).cpu(), expected.cpu())


def test_more_samples_than_positive_weights(multinomial, device):
    indices = multinomial(torch.tensor([0.0, 0.0, 1.0, 0.0]).to(device), 3).tolist()
    assert indices[0] == 2 and len(set(indices)) == 3


def test_weights_that_need_gradients(multinomial, device):
    assert multinomial(torch.eye(3, device=device).requires_grad_(), 1).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("weights", "samples"),
    [
        (torch.ones(3, dtype=torch.long), 1),
        (torch.ones(()), 1),
        (torch.ones(2, 2, 2), 1),
        (torch.ones(2, 0), 1),
        (torch.ones(3), 0),
        (torch.ones(3), 4),
        (torch.ones(1, dtype=torch.bfloat16).expand(2**24 + 1), 1),
    ],
    ids=["integers", "scalar", "3-d", "no-categories", "no-samples", "too-many", "past-2^24"],
)
def test_same_errors_for_bad_arguments(multinomial, device, weights, samples):
    with pytest.raises(RuntimeError) as expected:
        torch.multinomial(weights, samples)
    with pytest.raises(RuntimeError, match=re.escape(str(expected.value))):
        multinomial(weights.to(device), samples)


BAD_ROWS = [[math.nan, 1], [math.inf, 1], [-math.inf, 1], [-1, 2], [0, 0]]


@pytest.mark.parametrize("row", BAD_ROWS, ids=str)
def test_same_errors_for_bad_weights(device, complaint, row):
    weights = torch.tensor([[1.0, 1.0], row])
    with pytest.raises(RuntimeError) as expected:
        torch.multinomial(weights, 1)
    assert str(expected.value) in complaint("ops.multinomial", weights.to(device), 1)


def test_no_host_sync(multinomial, device, no_sync):
    weights = torch.eye(3).to(device)
    with no_sync():
        indices = multinomial(weights, 1)
    assert indices.tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("weight", [0.0, 1e-20])
def test_a_zero_draw_does_not_hand_the_race_to_a_hopeless_weight(multinomial, device, monkeypatch, dtype, weight):
    if device.type == "npu":
        pytest.skip("the vendor's own multinomial draws here")
    weights, noise = (torch.tensor(row, dtype=dtype).to(device) for row in ([weight, 1], [0, 1]))
    assert (weights / noise).argmax() == 0  # the unguarded race
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda self, *args, **kwargs: self.copy_(noise))
    assert multinomial(weights, 1).tolist() == [1]
