"""One adapter for each vendor. Nothing outside these folders names one.

Each folder's __init__ is read at start-up, so it only declares; what needs torch is imported when it runs.
"""

from kiln_compat._vendors import ascend, cpu, cuda, musa

VENDORS = (cpu.VENDOR, cuda.VENDOR, musa.VENDOR, ascend.VENDOR)
