"""NVIDIA CUDA, which needs no patches."""

from kiln_compat import _devices
from kiln_compat._vendors.common import patches_for

DEVICE = _devices.CUDA
PATCHES = patches_for(DEVICE)
