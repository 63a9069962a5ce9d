"""One way to compare tensors, with a message that gives the size of the error."""

import torch

from kiln_selftest.outcomes import fail


def require_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float, what: str) -> float:
    """Return the largest error, as a share of the reference's largest value."""
    if actual.shape != expected.shape:
        fail(f"{what} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    error = float((actual - expected).abs().max() / (float(expected.abs().max()) or 1.0))
    if not error <= tolerance:  # also true of NaN
        fail(f"{what} is off by {error:.3g} of the reference's largest value; the tolerance is {tolerance:g}")
    return error
