"""Which of a vendor's chips this host has."""

from __future__ import annotations

from kiln.stack.vendor import Vendor


def of_host(vendor: Vendor) -> str | None:
    return None
