"""One workspace slot by default, on chips whose unified buffer the compiler's four would overflow.

The patch sits on the backend's parse_options. Launches and Inductor's direct calls of triton.compile both
pass through it, and interpreted launches do not.
"""

import functools
import inspect
import os
import re
import sys
from typing import Any

from kiln_compat._activation import NotApplicable, is_forced
from kiln_compat._signatures import parameters_of, require_parameters
from kiln_compat._versions import release_of

_OPTION = "set_workspace_multibuffer"
# Compiler 2.0 has four slots. It comes with triton-ascend, or with CANN, from these releases on.
_FIRST_TRITON, _FIRST_CANN = (3, 2, 2, 2), (9, 2, 1)
_CHIPS_WITH_192_KB = ("Ascend910B", "Ascend910_93")  # A2 and A3


def default_to_one_slot() -> str:
    # Triton 3.2 runs a backend's file under a private name, so the class found by import is another one.
    backend = getattr(sys.modules.get("triton.backends"), "backends", {}).get("ascend")
    if backend is None:
        raise NotApplicable("this Triton has no Ascend backend")
    original = backend.compiler.parse_options
    if not _has_option(original):
        raise NotApplicable(f"this Triton's Ascend backend has no option {_OPTION}")
    version = _triton_ascend_version()
    if not (is_forced("workspace_multibuffer") or _has_four_slots(version)):
        raise NotApplicable(f"triton-ascend {version} has an old compiler; KILN_COMPAT=+workspace_multibuffer opts in")

    def parse_options(self: Any, opts: dict[str, Any]) -> Any:
        if opts.get(_OPTION) is None and str(self.target.arch).startswith(_CHIPS_WITH_192_KB):
            opts = {**opts, _OPTION: 1}
        return original(self, opts)

    require_parameters("the Ascend backend's parse_options", parameters_of(original), parse_options)
    backend.compiler.parse_options = functools.wraps(original)(parse_options)
    return f"{_OPTION} defaults to 1 on A2 and A3 chips"


def _has_four_slots(triton_ascend: object) -> bool:
    cann = re.search(r"/cann-(\d[^/]*)$", os.path.realpath(os.environ.get("ASCEND_HOME_PATH", "/")))
    has_new_cann = cann is not None and release_of("CANN", cann[1]) >= _FIRST_CANN
    return has_new_cann or release_of("triton-ascend", triton_ascend) >= _FIRST_TRITON


def _has_option(parse_options: Any) -> bool:
    options = inspect.unwrap(parse_options).__globals__.get("NPUOptions")
    return _OPTION in getattr(options, "__dataclass_fields__", ())


def _triton_ascend_version() -> object:
    """triton.__version__ may be that of the upstream wheel underneath, so it comes second."""
    from importlib import metadata

    try:
        return metadata.version("triton-ascend")
    except metadata.PackageNotFoundError:
        return getattr(sys.modules["triton"], "__version__", None)
