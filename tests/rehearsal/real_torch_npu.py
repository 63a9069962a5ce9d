"""Runs beside a real torch_npu, on CANN libraries that do nothing, and prints what its Inductor would do."""

import json
import sys
from types import SimpleNamespace
from unittest import mock

import torch
import torch_npu

SOC_VERSIONS = {"Ascend910B1": 220, "Ascend910_9382": 253, "Ascend950PR_9579": 260}


def pretend_card(name):
    """Answer the questions that the backend asks as it loads. Nothing is ever launched."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    active = mock.Mock()
    active.get_current_target.return_value = GPUTarget("npu", name, 0)
    active.get_current_device.return_value = 0
    active.utils.get_device_properties.return_value = {"num_aicore": 20, "num_vectorcore": 40}
    driver.set_active(active)
    card = SimpleNamespace(name=name, cube_core_num=20, vector_core_num=40, total_memory=2**36, L2_cache_size=2**27)
    answers = {"_lazy_init": None, "is_available": True, "current_device": 0}
    for function, answer in (answers | {"get_device_name": name, "get_device_properties": card}).items():
        setattr(torch.npu, function, mock.Mock(return_value=answer))
    answers = {"_npu_get_soc_version": SOC_VERSIONS[name], "_npu_getDevice": 0, "_npu_getDeviceCount": 1}
    for function, answer in answers.items():
        setattr(torch_npu._C, function, mock.Mock(return_value=answer))
    sys.modules["torch_npu._inductor.npu_fusion_attention_graph"] = mock.Mock()  # it traces on the card


def matmuls_with_templates(chip):
    pretend_card(chip)
    import torch_npu._inductor  # noqa: F401
    from torch._inductor import lowering

    names = ("mm", "addmm", "bmm", "baddbmm")
    return [name for name in names if getattr(torch.ops.aten, name).default not in lowering.fallbacks]


def compiled_on_the_cpu():
    import kiln_compat  # noqa: F401

    try:
        return torch.compile(lambda x: x * 2 + 1)(torch.ones(2)).tolist()
    except Exception as error:
        return str(error)


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
