"""torch.compile on the device. The numbers must be right. Whether a Triton kernel made them is a capability:
a fallback to the vendor's operator may be the vendor's choice, or hide that Inductor has no configurations."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest
import torch

from kiln_selftest.closeness import require_close
from kiln_selftest.inspection import toolchain
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import lacks, note, skip

Tolerance = Callable[[object], float]

TEMPLATES_ONLY = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
_MATMULS: dict[str, list[tuple[int, ...]]] = {
    "mm": [(80, 96), (96, 72)],
    "addmm": [(72,), (80, 96), (96, 72)],
    "bmm": [(3, 80, 96), (3, 96, 72)],
    "baddbmm": [(3, 80, 72), (3, 80, 96), (3, 96, 72)],
}


@pytest.fixture(autouse=True)
def _triton(manifest: Manifest, accelerator: Any) -> None:
    if not manifest.has_triton:
        skip("the stack has no Triton")
    if not manifest.has_compiler:
        skip(toolchain.LEFT_OUT)


def compile_and_run(function: Callable[..., Any], *arguments: torch.Tensor, **options: object) -> tuple[Any, str]:
    """The result, and the code that Inductor wrote."""
    from torch._inductor.utils import run_and_get_code

    result, code = run_and_get_code(torch.compile(function, fullgraph=True, options=options), *arguments)
    return result, "\n".join(code)


@pytest.mark.parametrize("name", _MATMULS)
def test_inductor_matmul(device: torch.device, tolerance: Tolerance, name: str) -> None:
    from torch._inductor.utils import is_big_gpu

    torch.manual_seed(0)
    operands = [torch.randn(shape).half() for shape in _MATMULS[name]]
    on_device = [x.to(device) for x in operands]
    operator = getattr(torch, name)
    try:
        result, code = compile_and_run(lambda *operands: operator(*operands), *on_device, **TEMPLATES_ONLY)
    except Exception as error:
        if "NoValidChoicesError" not in str(error):
            raise
        # Asked only now, because a vendor's own templates may have no such limit.
        if not is_big_gpu(on_device[0].device):
            skip(f"Inductor offers no {name} template on a card with so few multiprocessors")
        lacks(f"Inductor has no {name} template that works on this card: {str(error)[:1000]}")
    expected = operator(*(x.double() for x in operands))
    note(f"error {require_close(result, expected, tolerance(torch.float16), f'compiled {name}'):.1e}")
    if fallbacks := sorted(set(re.findall(r"extern_kernels\.\w+(?=\()", code))):
        lacks(f"the result is right, but Inductor fell back to {', '.join(fallbacks)}")
    if "tl.dot(" not in code:
        lacks("the result is right, but Inductor wrote no Triton matmul")


def test_inductor_fusion(device: torch.device, tolerance: Tolerance) -> None:
    def rms_norm(x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain

    torch.manual_seed(0)
    x, gain = torch.randn(12, 300), torch.randn(300)
    result, code = compile_and_run(rms_norm, x.to(device), gain.to(device))
    require_close(result, rms_norm(x.double(), gain.double()), tolerance(torch.float32), "compiled RMS norm")
    if "@triton.jit" not in code:
        lacks("the result is right, but Inductor wrote no Triton kernel")


def test_inductor_sample(compat: ModuleType, device: torch.device) -> None:
    sample = compat.ops.sample
    logits = torch.eye(8, 300) * 1000
    indices, _ = compile_and_run(lambda logits: sample(logits.softmax(-1)), logits.to(device))
    assert indices.tolist() == list(range(8)), f"it drew {indices.tolist()} where only 0 to 7 have weight"
