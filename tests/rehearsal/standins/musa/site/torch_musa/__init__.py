"""Stands in for torch_musa on a machine with no card."""

import ctypes
import importlib.metadata
import sys
from pathlib import Path

__version__ = importlib.metadata.version("torch_musa")


def _autoload():
    """torch calls this while it is itself being imported, perhaps by the next line."""


import torch  # noqa: E402
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend  # noqa: E402

# Needs the SDK's runtime, the driver's library and MKL, as the real one does.
ctypes.CDLL(str(Path(__file__).parent / "lib" / "libmusa_python.so"))


def is_available():
    return False


is_initialized = _is_in_bad_fork = is_available


def device_count():
    return 0


def manual_seed_all(seed):
    pass


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def synchronize(device=None):
    raise RuntimeError("no MUSA device")


_setup_privateuseone_for_python_backend("musa", backend_module=sys.modules[__name__])
