"""One adapter for each vendor. Nothing outside these folders asks which vendor it is on.

Each folder's __init__ is read at start-up, so it only declares; what needs torch is imported when it runs.
"""

from kiln_compat._vendors import ascend, cpu, cuda, musa

ADAPTERS = (cpu, cuda, musa, ascend)
VENDORS = [adapter.VENDOR for adapter in ADAPTERS]
