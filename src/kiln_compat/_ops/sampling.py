"""The two ways of sampling, as far as they are made of ATen operators."""

import torch

from kiln_compat._ops.checks import require

RACE_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_MAX_CATEGORIES = 2**24  # torch.multinomial's limit


def can_race(weights: torch.Tensor, num_samples: int, replacement: bool) -> bool:
    """Whether torch answers this call with an exponential race. Its errors are left for torch to word."""
    return (
        weights.dim() in (1, 2)
        and weights.dtype in RACE_DTYPES
        and weights.numel() > 0
        and isinstance(num_samples, int)
        and 0 < num_samples <= weights.shape[-1] <= _MAX_CATEGORIES
        and (num_samples == 1 or not replacement)
    )


def race(weights: torch.Tensor, num_samples: int, generator: torch.Generator | None) -> torch.Tensor:
    """torch.multinomial's own steps, and so its indices and its generator state, with no host sync."""
    weights = weights.detach()
    lowest, highest = weights.aminmax(dim=-1)
    require(
        (lowest.amin() >= 0) & (highest.amax() < torch.inf),
        "probability tensor contains either `inf`, `nan` or element < 0",
    )
    require(highest.amin() > 0, "invalid multinomial distribution (sum of probabilities <= 0)")

    noise = torch.empty_like(weights).exponential_(1, generator=generator)
    # A draw of exactly zero would win whatever its weight. This is what CUDA's generator puts in its place.
    torch.threshold_(noise, 0, 2.0**-53 if weights.dtype == torch.float64 else 2.0**-24)
    scores = torch.div(weights, noise, out=noise)
    return scores.argmax(-1, keepdim=True) if num_samples == 1 else scores.topk(num_samples).indices


def inverse_cdf(probs: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    """kiln::sample for devices and dtypes that have no compiled kernel."""
    weights = probs.detach().to(torch.promote_types(probs.dtype, torch.float32))
    highest = weights.amax(-1, keepdim=True)
    require(
        ((weights.amin(-1, keepdim=True) >= 0) & (highest > 0) & (highest < torch.inf)).all(),
        "kiln_compat.ops.sample: every row needs finite, non-negative weights, not all zero",
    )
    weights = weights / highest  # so that the total can neither overflow nor be subnormal
    ends = weights.cumsum(-1)
    # The last positive weight that starts at or before the target: `descend` in ops/weights.h says why.
    # The first one starts at zero exactly, however the device orders its additions.
    reached = (weights > 0) & (ends - weights <= uniform[:, None] * ends[:, -1:])
    categories = torch.arange(probs.shape[-1], dtype=torch.int32, device=probs.device)
    return torch.where(reached, categories, 0).amax(-1).long()
