"""Triton: the canaries run in the host and device tiers, planning in the host tier."""
