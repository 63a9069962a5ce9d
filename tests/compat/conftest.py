"""The tests that take `device` have one body for every device.

They run on the CPU, or on what COMPAT_TEST_DEVICE names: `cuda` for a real GPU. A process can hold only one
host-memory device, so test_stand_in_devices.py starts a session for `musa` and one for `npu`.
"""

import contextlib
import functools
import importlib
import sys

import pytest
import torch
from compat import builds

import kiln_compat
from kiln_compat._devices import DEVICES
from kiln_compat._ops import kernels

DEVICE = builds.DEVICE
STAND_IN = DEVICE in ("musa", "npu")

collect_ignore = [f"on_{name}" for name in ("musa", "npu") if name != DEVICE]
torch.set_num_threads(1)  # more only spin on tensors this small, and starve the other tests
if STAND_IN:
    importlib.import_module(f"torch_{DEVICE}")


def pytest_itemcollected(item):
    if "ops_folder" in item.fixturenames:
        item.add_marker(pytest.mark.slow)  # the first of them compiles


@pytest.fixture(scope="session")
def ops_folder():
    if DEVICE == "cuda":
        return builds.ops("cuda", "{}{}".format(*torch.cuda.get_device_capability()))
    return builds.ops()


@pytest.fixture(scope="session")
def device(ops_folder):
    """With its kernels loaded, though torch was imported before they were built."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_OPS_DIR", str(ops_folder))
        for each in DEVICES:
            if each.type in ("cpu", DEVICE) and each.has_kernels:
                kernels.load(each)
    return torch.device(DEVICE)


@pytest.fixture
def no_sync(device):
    """A context in which a host sync is an error."""

    @contextlib.contextmanager
    def forbid_on_cuda():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    if STAND_IN:
        return importlib.import_module("host_device").no_sync
    return forbid_on_cuda if DEVICE == "cuda" else contextlib.nullcontext


@pytest.fixture
def complaint(device, ops_folder, capfd, tmp_path):
    """What a function of kiln_compat says of arguments that it must refuse, at once or at the next sync."""

    def in_this_process(name, *args, **kwargs):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            functools.reduce(getattr, name.split("."), kiln_compat)(*args, **kwargs).cpu()
        return str(caught.value) + capfd.readouterr().out

    def in_another_process(name, *args, **kwargs):
        torch.save((args, kwargs), tmp_path / "arguments")
        program = f"import sys, torch, kiln_compat; a, k = torch.load(sys.argv[1]); kiln_compat.{name}(*a, **k).cpu()"
        env = {"KILN_OPS_DIR": ops_folder, "PYTHONPATH": builds.ROOT / "src"}
        done = builds.run(sys.executable, "-c", program, tmp_path / "arguments", env=env, check=False)
        assert done.returncode != 0
        return done.stdout + done.stderr

    # A device-side assertion leaves CUDA unusable.
    return in_another_process if DEVICE == "cuda" else in_this_process
