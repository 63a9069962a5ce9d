"""What the ops and patches must know of each device type. Read at start-up, so it imports nothing."""


class Device:
    def __init__(
        self,
        type: str,
        dispatch_key: str,
        *,
        plugin: str | None = None,
        has_kernels: bool = True,
        assert_async_waits: bool = False,
    ) -> None:
        self.type = type  # as in torch.device
        self.dispatch_key = dispatch_key
        self.plugin = plugin  # the module that teaches torch this device
        self.has_kernels = has_kernels  # whether ops/ can be built for it
        self.assert_async_waits = assert_async_waits  # whether torch._assert_async is a host sync after all


CPU = Device("cpu", "CPU")
CUDA = Device("cuda", "CUDA")
# torch_musa's _assert_async calls item(): see its csrc/aten/ops/Assert.cpp.
MUSA = Device("musa", "PrivateUse1", plugin="torch_musa", assert_async_waits=True)
# torch_npu has no kernel for _assert_async, which therefore falls back to the CPU.
NPU = Device("npu", "PrivateUse1", plugin="torch_npu", has_kernels=False, assert_async_waits=True)

DEVICES = (CPU, CUDA, MUSA, NPU)
