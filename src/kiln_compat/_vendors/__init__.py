"""A folder for each vendor: its DEVICE, its PATCHES, and its attention. No code outside asks which vendor it is on.

Each folder's __init__ is read at start-up, so it only declares; what needs torch is imported when it runs.
"""

from kiln_compat._vendors import ascend, cpu, cuda, musa

VENDORS = (cpu, cuda, musa, ascend)
