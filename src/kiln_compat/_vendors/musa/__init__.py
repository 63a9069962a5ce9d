"""Moore Threads MUSA, through torch_musa."""

from kiln_compat._vendors.vendor import Vendor

VENDOR = Vendor("musa", "PrivateUse1", plugin="torch_musa", assert_async_waits=True)
