"""The CPU, which needs no patches."""

from kiln_compat._vendors.vendor import Vendor

VENDOR = Vendor("cpu", "CPU")
