"""The least that must be known to test an image with no manifest. `kiln test` passes in fuller data."""

from typing import Any

from kiln_selftest.search_path import package_folder

_BY_PLUGIN: dict[str, dict[str, Any]] = {
    "torch_musa": {
        "device": "musa",
        "driver_libraries": ["libmusa.so*"],
        "triton_backend": "mtgpu",
        "collective_backend": "mccl",
    },
    "torch_npu": {
        "device": "npu",
        "driver_libraries": ["libascend_hal.so*"],
        "triton_backend": "ascend",
        "collective_backend": "hccl",
    },
}
_CUDA = {
    "device": "cuda",
    "driver_libraries": ["libcuda.so*", "libnvidia-*.so*"],
    "optional_binaries": {"nvidia/nvshmem/lib/nvshmem_*": "plugins", "nvidia/*/lib/libcufile_rdma.so*": "a plugin"},
    "triton_backend": "nvidia",
    "collective_backend": "nccl",
}


def detect() -> dict[str, Any]:
    """Manifest fields for the installed torch, found without importing it."""
    for plugin, data in _BY_PLUGIN.items():
        if package_folder(plugin):
            return {**data, "plugin": plugin}
    torch = package_folder("torch")
    return _CUDA if torch and (torch / "lib" / "libtorch_cuda.so").exists() else {}
