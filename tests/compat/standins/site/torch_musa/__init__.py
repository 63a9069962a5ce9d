"""Stands in for torch_musa, with the habits of its multinomial and its flash attention."""

import os
import sys


def _autoload():
    """torch calls this while it is itself being imported, perhaps by the next line."""


import host_device  # noqa: E402
import torch  # noqa: E402
from compat.attention_reference import reference  # noqa: E402

__version__ = os.environ.get("STAND_IN_VERSION", "2.11.0.post1+musa5.2.0")
host_device.install("musa", sys.modules[__name__])


def _by_running_sum(weights, num_samples, replacement, generator):
    """One sample takes the kernel that draws with replacement, where stock torch races."""
    return torch.multinomial(weights, 2, True, generator=generator)[..., :1].contiguous()


def _multinomial(weights, num_samples, replacement=False, *, generator=None):
    host_device.vendor_calls["multinomial"] += 1
    if not replacement:
        weights.sum().item()  # how it checks the weights, and why it cannot be captured
    borrowed = generator and torch.Generator().set_state(generator.get_state())
    draw = _by_running_sum if num_samples == 1 and weights.numel() else torch.multinomial
    result = host_device.on_host(draw, weights, num_samples, replacement, generator=borrowed)
    if generator:
        generator.set_state(borrowed.get_state())
    return result


def _log(x):
    host_device.vendor_calls["log"] += 1
    return host_device.on_host(torch.log, x)


def _into(out, result):
    if not torch.can_cast(result.dtype, out.dtype) or result.is_floating_point() != out.is_floating_point():
        raise RuntimeError(f"result type {result.dtype} can't be cast to {out.dtype}")
    return out.resize_(result.shape).copy_(result)


def _flash_attention(q, k, v, cu_q, cu_k, max_q, max_k, dropout_p, is_causal, debug, *, scale=None, **others):
    host_device.vendor_calls["attention"] += 1
    if given := [name for name, value in others.items() if value is not None]:
        raise RuntimeError(f"_flash_attention_forward doesn't support {given} for MUSA backend")
    try:
        output, _ = host_device.on_host(reference, q, k, v, cu_q, cu_k, softmax_scale=scale, causal=is_causal)
    except (IndexError, RuntimeError):
        output = torch.empty_like(q)  # bad offsets: a real kernel says nothing either
    return output.to(q.dtype), q.new_empty(len(cu_q) - 1, q.shape[1], max_q), *[q.new_empty(0)] * 3


for _operator, _kernel in {
    "multinomial": _multinomial,
    "multinomial.out": lambda *args, out, **kwargs: _into(out, _multinomial(*args, **kwargs)),
    "log": _log,
    "log_": lambda x: _into(x, _log(x)),
    "log.out": lambda x, *, out: _into(out, _log(x)),
    "_flash_attention_forward": _flash_attention,
}.items():
    host_device.vendor_kernels.impl(_operator, _kernel, "PrivateUse1")
