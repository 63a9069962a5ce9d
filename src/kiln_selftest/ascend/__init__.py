"""Compile Triton kernels for an Ascend chip as far as memory planning, with no NPU."""
