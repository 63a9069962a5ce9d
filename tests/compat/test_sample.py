import math

import pytest
import torch
from compat.builds import DEVICE

from kiln_compat import ops
from kiln_compat._ops import kernels, sampling

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
ALMOST_ONE = 1 - 2**-24
VOCABULARY = 151_936


@pytest.fixture(params=["aten"] if DEVICE == "npu" else ["compiled", "aten"])
def pick(request, device):
    """The pure function under ops.sample, in each of its forms, with the fractions chosen by the test."""
    function = torch.ops.kiln.sample if request.param == "compiled" else sampling.inverse_cdf

    def call(weights, fractions):
        fractions = torch.as_tensor(fractions, dtype=torch.float32)
        return function(weights.to(device).expand(len(fractions), -1), fractions.to(device)).cpu()

    return call


def assert_inverts_the_cdf(weights, fractions, indices):
    weights = weights.cpu().double().expand(len(indices), -1)
    shares = weights / weights.sum(-1, keepdim=True)
    chosen, ends = (values.gather(1, indices[:, None])[:, 0] for values in (shares, shares.cumsum(-1)))
    assert (chosen > 0).all()
    assert (ends - chosen <= fractions + 1e-6).all() and (fractions - 1e-6 <= ends).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("categories", [1, 2, 31, 33, 1023, 1025, 4095, 4096, 4097, 50_257, VOCABULARY])
def test_agrees_with_float64(pick, dtype, categories):
    torch.manual_seed(categories)
    weights = (torch.randn(6, categories) * 3).softmax(-1).to(dtype)
    fractions = torch.tensor([0, ALMOST_ONE, *torch.rand(4)])
    assert_inverts_the_cdf(weights, fractions, pick(weights, fractions))


def test_more_tiles_than_a_block_has_threads(pick):
    torch.manual_seed(0)
    weights, fractions = torch.rand(1_100_000), torch.tensor([0.3, 0.7, ALMOST_ONE])
    assert_inverts_the_cdf(weights, fractions, pick(weights, fractions))


def test_each_category_owns_exactly_its_interval(pick):
    weights = torch.ones(8192)
    chosen = torch.tensor([1, 15, 16, 255, 256, 1023, 1024, 4095, 4096, 8191])
    assert torch.equal(pick(weights, chosen / 8192), chosen)
    assert torch.equal(pick(weights, chosen / 8192 - 2**-24), chosen - 1)


@pytest.mark.parametrize("seed", range(3))
def test_rounding_at_the_edge_of_a_tile_never_lands_on_a_zero(pick, seed):
    torch.manual_seed(seed)
    weights = torch.rand(16, 1024) * 10 ** torch.randint(-6, 1, (16, 1024)).float()
    weights[:, :40] = weights[:, -40:] = weights[[0, 6, 15]] = 0
    edges = (weights.double().sum(-1).cumsum(0) / weights.double().sum()).float()
    fractions = (edges[:, None] + torch.arange(-3, 4) * 2**-24).flatten().clamp(0, ALMOST_ONE)
    assert_inverts_the_cdf(weights.flatten(), fractions, pick(weights.flatten(), fractions))


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [
        (torch.float32, 1e38),
        (torch.float32, 2**-149),
        (torch.bfloat16, 2.0**126),
        (torch.bfloat16, 2**-133),
        (torch.float16, 16384),
        (torch.float16, 2**-24),
    ],
)
def test_totals_that_overflow_or_are_subnormal(pick, dtype, unit):
    weights = torch.zeros(9000, dtype=torch.float64)
    weights[[3, 35, 5000, 8999]] = torch.tensor([3, 3, 1, 1], dtype=torch.float64) * unit
    fractions = [0, 0.37, 0.38, 0.74, 0.76, 0.87, 0.88, ALMOST_ONE]
    assert pick(weights.to(dtype), fractions).tolist() == [3, 3, 35, 35, 5000, 5000, 8999, 8999]


def test_negative_zero_is_a_zero(pick):
    assert pick(torch.tensor([-0.0, 1.0, -0.0] + [0.0] * 61), [0, ALMOST_ONE]).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
def test_chi_square(device, dtype):
    torch.manual_seed(1)
    support, draws = torch.tensor([0, 1, 15, 16, 255, 256, 300, 1023, 1024, 1029]), 3000
    weights = torch.zeros(1030, dtype=dtype).index_put_((support,), torch.arange(1, 11, dtype=dtype))
    counts = ops.sample(weights.to(device).expand(draws, -1)).cpu().bincount(minlength=1030)
    expected = draws * torch.arange(1, 11) / 55
    assert counts[support].sum() == draws
    assert ((counts[support] - expected) ** 2 / expected).sum() < 33.7  # 9 degrees of freedom, p = 1e-4


def test_takes_one_float_a_row_from_the_generator(device):
    weights = torch.rand(5, 3000)
    ours, theirs = (torch.Generator(device).manual_seed(3) for _ in range(2))
    indices = ops.sample(weights.to(device), generator=ours).cpu()
    assert_inverts_the_cdf(weights, torch.rand(5, device=device, generator=theirs).cpu(), indices)
    assert torch.equal(ours.get_state(), theirs.get_state())


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, 1:], lambda x: x[::2, :8192], lambda x: x[:, ::2], lambda x: x.T.contiguous().T],
    ids=["misaligned", "rows-apart", "gaps", "transposed"],
)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_layout_does_not_change_the_result(device, view, dtype):
    weights = view(torch.rand(4, 8200).to(device, dtype))
    results = []
    for layout in (weights, weights.contiguous()):
        torch.manual_seed(5)
        results.append(ops.sample(layout).cpu())
    assert torch.equal(*results)


@pytest.mark.parametrize("shape", [(7,), (1, 1), (2, 3, 7), (0, 7), (2, 0, 7)], ids=str)
def test_shape(device, shape):
    indices = ops.sample(torch.ones(shape, device=device, requires_grad=True))
    assert (indices.shape, indices.dtype, indices.device.type) == (shape[:-1], torch.long, device.type)


def test_no_host_sync(device, no_sync):
    weights = torch.eye(4).to(device)
    with no_sync():
        indices = ops.sample(weights)
    assert indices.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("dtype", "where", "value"),
    [
        (torch.float32, 4500, math.nan),
        (torch.float32, 7, math.inf),
        (torch.float32, 100, -1e-40),
        (torch.float32, 4999, -1.0),
        (torch.float32, slice(None), 0.0),
        (torch.float16, 100, math.nan),
        (torch.float16, 100, math.inf),
        (torch.float16, 100, -1e-7),
        (torch.bfloat16, 100, -math.inf),
        (torch.float64, 100, -1.0),
        (torch.float64, slice(None), 0.0),
    ],
    ids=str,
)
def test_one_invalid_row_is_an_error(device, complaint, dtype, where, value):
    weights = torch.ones(3, 5000, dtype=dtype)
    weights[1, where] = value
    assert "finite, non-negative weights, not all zero" in complaint("ops.sample", weights.to(device))


def test_arguments_that_are_no_weights(device):
    with pytest.raises(TypeError, match="floating-point"):
        ops.sample(torch.ones(3, dtype=torch.long, device=device))
    for shape in [(), (3, 0)]:
        with pytest.raises(ValueError, match="last dimension"):
            ops.sample(torch.ones(shape, device=device))


def test_the_operator_checks_what_it_will_read(device):
    if not kernels.has_kernel("sample", device.type):
        pytest.skip("this device has no compiled kernels")
    with pytest.raises(RuntimeError, match="one float32 for each row"):
        torch.ops.kiln.sample(torch.ones(3, 4, device=device), torch.zeros(2, device=device))


def test_threads_do_not_change_the_result(device):
    weights, fractions = torch.rand(300, 4000), torch.rand(300)
    before = torch.get_num_threads()
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(torch.ops.kiln.sample(weights, fractions))
    torch.set_num_threads(before)
    assert torch.equal(*results)


def test_traces_as_one_graph(device):
    if device.type in ("musa", "npu"):
        pytest.skip("Dynamo learns of the host-memory device in test_heuristics.py")
    step = torch.compile(lambda logits: ops.sample(logits.softmax(-1)), fullgraph=True, backend="aot_eager")
    for rows in (2, 5):  # the second makes the shape dynamic
        logits = torch.randn(rows, 1000, device=device)
        torch.manual_seed(rows)
        compiled = step(logits)
        torch.manual_seed(rows)
        assert torch.equal(compiled, ops.sample(logits.softmax(-1)))
