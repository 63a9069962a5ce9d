"""The Python side of host_device.cpp: what a plugin puts at torch.musa or torch.npu."""

import collections
import contextlib
import ctypes
import itertools
import os
import types
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

_library = ctypes.CDLL(str(Path(os.environ["HOST_DEVICE_BUILD"], "torch_musa/lib/libmusa_python.so")))
_syncs, _capturing, _kernel_depth, _stream = (
    ctypes.c_int.in_dll(_library, f"host_device_{name}") for name in ("syncs", "capturing", "kernel_depth", "stream")
)
_stream_ids = itertools.count(1)
_streams = {}

vendor_kernels = torch.library.Library("aten", "IMPL")
vendor_calls = collections.Counter()
properties = types.SimpleNamespace(
    name="host memory (a stand-in)",
    major=8,
    minor=0,
    total_memory=2**30,
    multi_processor_count=80,  # Inductor uses no templates below 68
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    warp_size=32,
)


@contextlib.contextmanager
def _set(variable, value):
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def no_sync():
    """A host sync raises in here, as it would during a capture."""
    return _set(_capturing, 1)


def on_host(function, *args, **kwargs):
    """The work of a vendor's kernel: not a host sync, though it goes through the CPU."""
    device = args[0].device
    with _set(_kernel_depth, 1):
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        return tree_map_only(torch.Tensor, lambda result: result.to(device), function(*args, **kwargs))


def stream_of_last_launch():
    return _library.stand_in_last_stream()


class Stream:
    """Works as it is told to, but falls behind after a matmul: a copy then waits for the stream's next operator."""

    def __init__(self, id=None):
        self.id = next(_stream_ids) if id is None else id
        self.is_behind = False
        self.copies = []
        _streams[self.id] = self

    def catch_up(self):
        with _disable_current_modes():
            while self.copies:
                torch.ops.aten.copy_.default(*self.copies.pop(0))

    def wait_stream(self, other):
        other.catch_up()


class _OnCurrentStream(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        stream = _streams[_stream.value]
        if stream.is_behind and operator is torch.ops.aten.copy_.default:
            stream.copies.append(args)
            return args[0]
        stream.catch_up()
        stream.is_behind |= operator is torch.ops.aten.mm.default
        return operator(*args, **(kwargs or {}))


@contextlib.contextmanager
def _use(stream):
    with _set(_stream, stream.id), _OnCurrentStream():
        yield


def _synchronize(name):
    for stream in _streams.values():
        stream.catch_up()
        stream.is_behind = False
    torch.ones(1, device=name).item()


class Graph(TorchDispatchMode):
    """Records operators. A replay runs them again, into the tensors that they returned the first time."""

    def __init__(self):
        super().__init__()
        self._steps = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        results = operator(*args, **(kwargs or {}))
        self._steps.append((operator, args, kwargs or {}, results))
        return results

    def replay(self):
        for operator, args, kwargs, results in self._steps:
            for old, new in zip(tree_leaves(results), tree_leaves(operator(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextlib.contextmanager
def _capture(graph):
    with no_sync(), graph:
        yield


def install(name, module):
    torch.utils.rename_privateuse1_backend(name)
    default_stream = Stream(id=0)
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_name=lambda device=None: properties.name,
        get_device_properties=lambda device=None: properties,
        mem_get_info=lambda device=None: (properties.total_memory,) * 2,
        empty_cache=lambda: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        synchronize=lambda device=None: _synchronize(name),
        Stream=Stream,
        stream=_use,
        default_stream=lambda device=None: default_stream,
        current_stream=lambda device=None: _streams[_stream.value],
        graph=_capture,
        is_current_stream_capturing=lambda: bool(_capturing.value),
        # The default generator is the CPU's.
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
    setattr(module, f"{name.upper()}Graph", Graph)
    torch._register_device_module(name, module)

    def assert_async(condition, message):
        if not condition.item():  # neither vendor does this without waiting
            raise RuntimeError(message)

    vendor_kernels.impl("_assert_async.msg", assert_async, "PrivateUse1")
