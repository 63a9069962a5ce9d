"""One workload at one size and mode, ready to be timed."""

import time
from collections.abc import Callable
from typing import Any

import torch

from kiln_selftest import explain
from kiln_selftest.bench.workloads import Call, Model, Workload


class Prepared:
    def __init__(self, workload: Workload, model: Model, size: int, mode: str) -> None:
        torch.manual_seed(0)
        self._accelerator = None if model.device.type == "cpu" else getattr(torch, model.device.type)
        calls = workload.calls(model, size)
        for call in calls:
            try:
                self._step = _step(call, mode)
                self.seconds_each(1)  # compiles, and lets an autotuner choose
            except Exception as error:
                if call is calls[-1] or not explain.is_missing_backend(error):
                    raise
            else:
                self.provider = call.provider
                break

    def seconds_each(self, calls: int) -> float:
        if calls > 1:
            self._step()  # the other image has just had the caches
        self._synchronize()
        started, queued = time.perf_counter(), self._seconds_queued()
        for _ in range(calls):
            self._step()
        self._synchronize()
        queued = self._seconds_queued() - queued
        return (time.perf_counter() - started - queued) / calls

    def _seconds_queued(self) -> float:
        """How long this thread has waited for a core. A card works on meanwhile, so there it must count."""
        if self._accelerator:
            return 0.0
        try:
            with open("/proc/thread-self/schedstat", "rb", buffering=0) as statistics:
                return int(statistics.read().split()[1]) / 1e9
        except OSError:  # not every kernel keeps them
            return 0.0

    def _synchronize(self) -> None:
        if self._accelerator:
            self._accelerator.synchronize()

    def peak_bytes(self) -> int:
        """The most tensor memory that one call holds, beyond what was held before it."""
        if self._accelerator:
            self._accelerator.reset_peak_memory_stats()
            before = self._accelerator.memory_allocated()
            self.seconds_each(1)
            return int(self._accelerator.max_memory_allocated() - before)
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self._step()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        held = peak = 0
        for event in sorted(events, key=lambda event: event.start_ns()):
            held += event.nbytes()
            peak = max(peak, held)
        return peak


def _step(call: Call, mode: str) -> Callable[[], object]:
    def forward() -> Any:
        with torch.set_grad_enabled(mode != "no-grad"):
            return call.function(*call.arguments)

    if mode in ("forward", "no-grad"):
        return forward
    leaves = [tensor for tensor in call.arguments if getattr(tensor, "requires_grad", False)]
    outputs = forward()
    upstream = [torch.ones_like(out) for out in (outputs if isinstance(outputs, tuple) else [outputs])]
    if mode == "backward":
        return lambda: torch.autograd.grad(outputs, leaves, upstream, retain_graph=True)
    return lambda: torch.autograd.grad(forward(), leaves, upstream)
