"""Huawei Ascend, through torch_npu and triton-ascend."""

from kiln_compat._vendors.vendor import Vendor

VENDOR = Vendor("npu", "PrivateUse1", plugin="torch_npu", has_kernels=False, assert_async_waits=True)
