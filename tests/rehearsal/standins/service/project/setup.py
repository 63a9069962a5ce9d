import setuptools
import torch_npu  # noqa: F401 (with no driver, this works only on the stubs)

setuptools.setup(py_modules=["built_here"])
