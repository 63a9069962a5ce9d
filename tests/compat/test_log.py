"""ops.log and ops.log_, and torch's where we override them, against stock torch."""

import math
import types

import pytest
import torch
from compat.builds import DEVICE

from kiln_compat import ops

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "misaligned": lambda x: x.flatten()[1:],
    "gaps": lambda x: x[::2, 1::3],
    "scalar": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
}


@pytest.fixture(params=["ops", "torch"] if DEVICE == "musa" else ["ops"])
def under_test(request, device):
    return ops if request.param == "ops" else types.SimpleNamespace(log=torch.log, log_=torch.Tensor.log_)


def values(dtype):
    torch.manual_seed(0)
    x = (torch.randn(5, 1031) * 5).exp()
    x[0, :8] = torch.tensor([0, -0.0, -1, 1, math.inf, -math.inf, math.nan, 1e-42])
    return x.to(dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_log(under_test, device, dtype, layout):
    x = values(dtype)
    actual = under_test.log(LAYOUTS[layout](x.to(device)))
    expected = torch.log(LAYOUTS[layout](x))
    torch.testing.assert_close(actual.cpu(), expected, equal_nan=True)
    assert actual.is_contiguous() == expected.is_contiguous()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_place_writes_the_view_and_nothing_else(under_test, device, dtype, layout):
    expected, actual = values(dtype), values(dtype).to(device)
    LAYOUTS[layout](expected).log_()
    view = LAYOUTS[layout](actual)
    assert under_test.log_(view) is view
    torch.testing.assert_close(actual.cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integers_are_promoted_but_not_in_place(under_test, device, dtype):
    x = torch.arange(100).to(dtype)
    torch.testing.assert_close(under_test.log(x.to(device)).cpu(), torch.log(x))
    with pytest.raises(RuntimeError, match="can't be cast"):
        under_test.log_(x.to(device))


def test_in_place_refuses_a_tensor_that_overlaps_itself(under_test, device):
    with pytest.raises(RuntimeError, match="single memory location"):
        under_test.log_(torch.ones(1, device=device).expand(4))


def test_gradients(under_test, device):
    x = torch.tensor([0.5, 4.0]).to(device).requires_grad_()
    (under_test.log(x) + under_test.log_(x * 1)).sum().backward()
    assert x.grad.tolist() == [4.0, 0.5]


def test_autograd_notices_a_saved_tensor_being_overwritten(under_test, device):
    saved = torch.ones(2, device=device)
    product = (torch.ones(2, device=device, requires_grad=True) * saved).sum()
    under_test.log_(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_inference_mode_and_no_host_sync(under_test, device, no_sync):
    with torch.inference_mode():
        x = torch.full((3,), math.e**math.e).to(device)
        with no_sync():
            result = under_test.log_(under_test.log(x))
    torch.testing.assert_close(result.cpu(), torch.ones(3))
