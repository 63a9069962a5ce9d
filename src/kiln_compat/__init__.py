"""Narrow patches that make vendors' torch builds behave alike, and ops that work the same on all of them.

kiln_compat.pth imports this package into every Python process of an image. So importing it only arranges for
patches to follow the modules they belong to: it loads neither torch nor slow modules such as typing.
"""

from kiln_compat._activation import activate, status
from kiln_compat._cpu_limit import PATCH as _CPU_LIMIT
from kiln_compat._full_collection import PATCH as _LATE_FULL_COLLECTION
from kiln_compat._home import PATCH as _WRITABLE_HOME
from kiln_compat._vendors import VENDORS as _VENDORS
from kiln_compat._warm import PATCHES as _WARM_CACHES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kiln_compat import ops
    from kiln_compat._varlen import flash_attn_varlen_func

__all__ = ["flash_attn_varlen_func", "ops", "status"]


def __getattr__(name: str) -> object:
    import importlib

    if name == "ops":
        return importlib.import_module("kiln_compat.ops")
    if name == "flash_attn_varlen_func":
        globals()[name] = importlib.import_module("kiln_compat._varlen").flash_attn_varlen_func
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_COMMON = [_WRITABLE_HOME, _CPU_LIMIT, _LATE_FULL_COLLECTION, *_WARM_CACHES]
activate([*_COMMON, *(patch for vendor in _VENDORS for patch in vendor.PATCHES)])
del activate, TYPE_CHECKING
