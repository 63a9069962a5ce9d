"""Answers the host's requests, a JSON object a line, so that the host can interleave two images."""

import contextlib
import ctypes
import json
import os
import platform
import queue
import re
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, NoReturn

from kiln_selftest import explain, manifest, payload, probe, search_path, vendors
from kiln_selftest.inspection import loader

_PACKAGES = ("torch", "triton", "liger-kernel", "kiln-compat")  # reported, with those of the vendors
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Bench:
    def __init__(self, use_device: bool) -> None:
        stack = manifest.load(None)
        driverless = loader.stubs_needed(stack.driver_stubs, stack.driver_libraries, os.environ)
        if stack.device == "cpu" or driverless or not use_device:
            os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
            self._cards = []
        else:
            self._cards = probe.cards(stack.device, stack.plugin)

        import torch
        from torch._functorch import config

        from kiln_selftest.bench import workloads

        config.donated_buffer = False  # or one graph could not be run backward twice
        if not self._cards:  # threads that wait for each other turn any other load into huge noise
            torch.set_num_threads(1)
        self._workloads = workloads.WORKLOADS
        self._model = workloads.Model.on(torch.device(stack.device if self._cards else "cpu"))
        self._prepared: Any = None

    def describe(self) -> dict[str, object]:
        names = (*_PACKAGES, *vendors.packages())
        packages = {name: version for name in names if (version := search_path.version_of(name))}
        return {
            "device": self._model.device.type,
            "hardware": self._cards[0]["name"] if self._cards else _processor(),
            "model": str(self._model),
            "packages": {"python": platform.python_version(), **packages},
            "cases": [
                {"workload": name, "mode": mode, "size": size, "unit": workload.unit}
                for name, workload in self._workloads.items()
                for mode in workload.modes
                for size in workload.sizes
            ],
        }

    def prepare(self, workload: str, mode: str, size: int) -> dict[str, object]:
        from kiln_selftest.bench.timing import Prepared

        self._prepared = None  # free the last case's tensors first
        self._prepared = Prepared(self._workloads[workload], self._model, size, mode)
        peak = None if workload == "import" else self._prepared.peak_bytes()
        return {"provider": self._prepared.provider, "peak_bytes": peak}

    def time(self, calls: int) -> dict[str, object]:
        return {"seconds": self._prepared.seconds_each(calls)}


def _processor() -> str:
    named = re.search(r"^model name\s*:\s*(.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{named[1] if named else platform.machine()}, one thread"


def _keep_freed_memory() -> None:
    """glibc moves these limits as it goes, so two like processes can differ by all their page faults."""
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def _restart(channel: int, where: str, caches: str) -> NoReturn:
    """Become a new process, with new luck in memory layout, but with the kernels compiled so far."""
    os.dup2(channel, 1)
    os.execv(sys.executable, payload.child_command("bench", where, caches))


def _listen(requests: "queue.SimpleQueue[dict[str, Any]]", caches: str) -> NoReturn:
    """The end of input ends the process, whatever it is busy with."""
    with open(0, "rb", buffering=0, closefd=False) as stdin:  # sys.stdin's lock would hang a fork
        for line in stdin:
            requests.put(json.loads(line))
    shutil.rmtree(caches, ignore_errors=True)
    os._exit(0)


def main(arguments: list[str]) -> NoReturn:
    where = arguments[0]
    caches = arguments[1] if len(arguments) > 1 else tempfile.mkdtemp(prefix="kiln-bench-")
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor", TRITON_CACHE_DIR=f"{caches}/triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool would be starting while we time
    channel = os.dup(1)
    os.dup2(2, 1)
    _keep_freed_memory()

    def answer(values: dict[str, object]) -> None:
        with open(channel, "w", closefd=False) as file:
            file.write("\n" + json.dumps({"answer": values}) + "\n")

    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, caches), daemon=True).start()
    try:
        bench = Bench(use_device=where == "device")
        answer(bench.describe())
    except Exception as error:
        answer({"error": explain.exception(error)})
        threading.Event().wait()  # for the host to hang up
    while True:
        request = requests.get()
        action = request.pop("do")
        if action == "restart":
            _restart(channel, where, caches)
        try:
            answer(bench.prepare(**request) if action == "prepare" else bench.time(**request))
        except Exception as error:
            answer({"error": explain.exception(error)})
