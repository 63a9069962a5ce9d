"""What the benchmarks of kiln_compat share: fresh kernels, side-by-side timing, and a table of targets."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

ROOT = Path(__file__).resolve().parent.parent
CATEGORIES = 151_936  # Qwen3's vocabulary
_CALLS_PER_GRAPH = 20
_ROUNDS = 15

Work = Callable[[], object]


def load_compat(device: str) -> ModuleType:
    """kiln_compat from this checkout, with its kernels compiled now unless KILN_OPS_DIR holds some."""
    sys.path.insert(0, str(ROOT / "src"))
    with tempfile.TemporaryDirectory() as folder:
        if "KILN_OPS_DIR" not in os.environ:
            gpu = []
            if device == "cuda":
                gpu = ["--gpu", "cuda", "--arch", "{}{}".format(*torch.cuda.get_device_capability())]
            subprocess.run([sys.executable, ROOT / "ops/build.py", "--out", folder, *gpu], check=True)
            os.environ["KILN_OPS_DIR"] = folder
        import kiln_compat

    kernels = next(row for row in kiln_compat.status() if row["name"] == f"{device}_kernels")
    if kernels["state"] != "applied":
        sys.exit(f"There is nothing to measure: {kernels['reason']}")
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}; times in microseconds\n")
    return kiln_compat


def replayed(*works: Work) -> list[float]:
    """Time for one call under graph replay."""
    graphs = []
    for work in works:
        work()
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1]):
            for _ in range(_CALLS_PER_GRAPH):
                work()

    def time_of(graph: torch.cuda.CUDAGraph) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # the GPU is busy with this one while the host launches the next
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3 / _CALLS_PER_GRAPH

    return _medians([[time_of(graph) for graph in graphs] for _ in range(_ROUNDS)])


def eager(*works: Work, calls: int, wait: Work = lambda: None) -> list[float]:
    """Wall time for one call, Python included."""

    def time_of(work: Work) -> float:
        work()
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) * 1e6 / calls

    return _medians([[time_of(work) for work in works] for _ in range(_ROUNDS)])


def _medians(rounds: list[list[float]]) -> list[float]:
    """The contenders take turns in each round, so that a drifting clock speed touches them all alike."""
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


class Table:
    """Markdown rows, and whether every target was met."""

    def __init__(self, *columns: str) -> None:
        self.missed = False
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells: object) -> None:
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")

    def at_least(self, ratio: float, target: float | None) -> str:
        return self._judge(f"{ratio:.1f}x", target and f"at least {target}", ratio >= (target or 0))

    def at_most(self, ratio: float, target: float | None) -> str:
        return self._judge(f"{ratio:.2f}x", target and f"at most {target}", ratio <= (target or ratio))

    def _judge(self, figure: str, target: object, met: bool) -> str:
        self.missed |= not met
        return f"{figure} ({target}{'' if met else ': MISSED'})" if target else figure
