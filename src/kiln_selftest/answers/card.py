"""Did a server that needs a card use it for the requests that it was sent?"""

import fnmatch
from pathlib import Path
from typing import Any

from kiln_selftest.answers.processes import Processes
from kiln_selftest.report import Check

ID = "serve.card"

_FIX = (
    "Fix: move the model and its inputs to torch.accelerator.current_accelerator(); "
    "or set needs_card = false in [serve], if it is meant to run without one"
)


class CardUse:
    """Counts from when it is made."""

    def __init__(self, processes: Processes, device: str, driver_libraries: list[str]) -> None:
        self._processes, self._device, self._drivers = processes, device, driver_libraries
        self._before = {each["pid"]: each.get("allocations", 0) for each in processes.ask("usage", device)}

    def check(self, pids: list[int], *, was_asked: bool) -> Check:
        """`pids` are all the server's processes, Python or not."""
        usages = self._processes.ask("usage", self._device)
        made = sum(max(each.get("allocations", 0) - self._before.get(each["pid"], 0), 0) for each in usages)
        if made:
            return Check(ID, "passed", f"it made {made} allocations on the {self._device} device while it answered")
        doubt = self._doubt(usages, pids) if was_asked else "it was sent no request; add [answers], or tests in [serve]"
        if doubt:
            return Check(ID, "warned", f"It is unknown whether the server uses the card: {doubt}")
        held = sum(each["card_bytes"] for each in usages)
        detail = f"it allocated nothing on the {self._device} device for these requests, and holds {held} bytes there"
        return Check(ID, "failed", f"The server answered without using the card: {detail}\n{_FIX}")

    def _doubt(self, usages: list[dict[str, Any]], pids: list[int]) -> str:
        """How it may have used the card without torch's allocator showing it."""
        if errors := [each["error"] for each in usages if "error" in each]:
            return f"torch.{self._device} does not count its allocations ({errors[0]})"
        by_pid = {each["pid"]: each for each in usages}
        if self._drivers:
            suspects = [by_pid.get(pid, {}) for pid in pids if self._may_have_driver(pid)]
        else:
            suspects = [each for each in usages if each["has_torch"] or each["runtimes"]] or [{}]
        for usage in suspects:
            if usage.get("runtimes"):
                return f"it has loaded {usage['runtimes'][0]}, whose work torch does not count"
            if not usage.get("has_torch"):
                return "a process that may have opened the card does not use torch, or cannot be asked"
        on_host = sum(each.get("bytes", 0) for each in self._processes.ask("host_bytes"))
        if sum(each["card_bytes"] for each in usages) > on_host:
            return "its tensors are there, but these requests allocated nothing. They may not reach the model"
        return ""

    def _may_have_driver(self, pid: int) -> bool:
        try:
            lines = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
        except PermissionError:
            return True
        except OSError:  # it has ended
            return False
        names = {line.rpartition("/")[2] for line in lines}
        return any(fnmatch.filter(names, pattern) for pattern in self._drivers)
