"""NVIDIA CUDA, which needs no patches."""

from kiln_compat._vendors.vendor import Vendor

VENDOR = Vendor("cuda", "CUDA")
