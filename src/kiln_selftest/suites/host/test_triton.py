"""Triton's backends, as an interpreter of its own finds them."""

from kiln_selftest import new_process
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import skip

_BACKEND_IS_REGISTERED = """
from triton.backends import backends
assert {backend!r} in backends, f"Triton has the backends {{sorted(backends)}}, and not {backend}"
"""


def test_triton_backend(manifest: Manifest) -> None:
    if not manifest.has_triton:
        skip("the stack has no Triton")
    new_process.run(_BACKEND_IS_REGISTERED.format(backend=manifest.triton_backend))
