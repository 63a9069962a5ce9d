"""Makes the host-memory device one of Inductor's Triton devices. Needs TRITON_INTERPRET=1."""

import contextlib
import types

import host_device
import torch
from torch._dynamo import device_interface
from torch._inductor import config, scheduler, utils
from torch._inductor.codegen import common, cpu_device_op_overrides, triton, wrapper
from torch._inductor.runtime import triton_helpers


class _Interface(device_interface.CpuInterface):
    class Worker:
        current_device = staticmethod(lambda: 0)
        set_device = staticmethod(lambda device: None)
        get_device_properties = staticmethod(lambda device=None: host_device.properties)

    device = contextlib.nullcontext
    device_count = staticmethod(lambda: 1)
    exchange_device = maybe_exchange_device = staticmethod(lambda device: 0)
    get_device_properties = Worker.get_device_properties
    raise_if_triton_unavailable = staticmethod(lambda device=None: None)


class _Overrides(cpu_device_op_overrides.CpuDeviceOpOverrides):
    def device_guard(self, index):
        return "__import__('contextlib').nullcontext()"


_name = torch._C._get_privateuse1_backend_name()
device_interface.register_interface_for_device(_name, _Interface)
device_interface.register_interface_for_device(f"{_name}:0", _Interface)
common.register_device_op_overrides(_name, _Overrides())
common.register_backend_for_device(_name, triton.TritonScheduling, wrapper.PythonWrapperCodegen)
utils.GPU_TYPES.append(_name)

# The interpreter has no driver to ask, and no clock worth autotuning by.
torch.utils._triton.triton_backend = lambda: types.SimpleNamespace(hash=lambda: "interpreter")
triton_helpers.set_driver_to_gpu = lambda: None
scheduler.has_triton = lambda: True
config.test_configs.max_mm_configs = 1
