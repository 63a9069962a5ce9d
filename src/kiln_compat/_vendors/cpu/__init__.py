"""The CPU, whose patches only save time."""

from kiln_compat import _devices
from kiln_compat._activation import Patch
from kiln_compat._vendors.common import patches_for


def _probe_quickly() -> str:
    from kiln_compat import _first_compile

    return _first_compile.probe_quickly()


def _precompile_when_it_pays() -> str:
    from kiln_compat import _first_compile

    return _first_compile.precompile_when_it_pays()


DEVICE = _devices.CPU
PATCHES = patches_for(
    DEVICE,
    Patch("quick_isa_probe", _probe_quickly, after=("torch._inductor.cpu_vec_isa",)),
    Patch("lazy_header", _precompile_when_it_pays, after=("torch._inductor.codecache",)),
)
