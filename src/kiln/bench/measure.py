"""Time each case in one image, or in two by turns."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kiln.bench import statistics
from kiln.bench.results import Case, Measurement, Results, Row
from kiln.bench.worker import Worker, WorkerError
from kiln.util.errors import BadInput, nearest

_SAMPLE_SECONDS = 0.004  # short, so that some samples escape whatever else the machine is doing
_LEAST_ROUNDS, _BATCH, _MOST_ROUNDS = 6, 16, 96
_CASE_SECONDS = 4
_AGREEING_PASSES, _MOST_PASSES = 3, 5


def run(workers: Sequence[Worker], workloads: Sequence[str], threshold: float, now: Callable[[str], None]) -> Results:
    """Two like processes can differ for as long as they live. So a change must recur in new ones."""
    _start(workers)
    pending = _choose(workers, workloads)
    history: dict[Case, list[Row]] = defaultdict(list)
    for number in range(_MOST_PASSES):
        if number:
            now(f"measuring {len(pending)} again in new processes")
            _start(workers)
        for index, case in enumerate(pending):
            if not number and (not index or case.workload != pending[index - 1].workload):
                now(case.workload)
            history[case].append(_measure(workers, case, threshold))
        if not (pending := [case for case in pending if not _is_settled(history[case])]):
            break
    rows = [conclude(passes) for passes in history.values()]
    return Results.of([worker.subject for worker in workers], rows, threshold)


def _start(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.greet()


def _choose(workers: Sequence[Worker], workloads: Sequence[str]) -> list[Case]:
    if len({worker.subject.device for worker in workers}) > 1:
        places = " and ".join(f"{worker.name} runs on {worker.subject.device}" for worker in workers)
        raise BadInput("bench.devices", f"{places}: their times do not compare", "Add --no-device to use the CPU.")
    known = {case.workload for case in workers[0].cases}
    if unknown := [name for name in workloads if name not in known]:
        raise BadInput("bench.workload", f"there is no workload `{unknown[0]}`", nearest(unknown[0], known))
    return [case for case in workers[0].cases if not workloads or case.workload in workloads]


def _changes(passes: Sequence[Row]) -> list[str]:
    return [row.time.change if row.time else "same" for row in passes]


def _is_settled(passes: Sequence[Row]) -> bool:
    changes = _changes(passes)
    refuted = "same" in changes or {"slower", "faster"} <= set(changes)
    return refuted or any(changes.count(change) >= _AGREEING_PASSES for change in ("slower", "faster"))


def conclude(passes: Sequence[Row]) -> Row:
    """The pass that refuted a change, else the middle one."""
    changes = _changes(passes)
    if changes[-1] == "same":
        return replace(passes[-1], passes=len(passes))
    for change in ("slower", "faster", None):
        agreeing = [(row.time, row) for row in passes if row.time and change in (row.time.change, None)]
        if change is None or len(agreeing) >= _AGREEING_PASSES:
            break
    comparison, row = sorted(agreeing, key=lambda pair: pair[0].ratio)[len(agreeing) // 2]
    return replace(row, time=replace(comparison, change=change or "unsure"), passes=len(passes))


def _measure(workers: Sequence[Worker], case: Case, threshold: float) -> Row:
    measured: dict[Worker, Measurement] = {}
    for worker in workers:  # both compile at once
        worker.send("prepare", workload=case.workload, mode=case.mode, size=case.size)
    for worker in workers:
        try:
            measured[worker] = Measurement(**worker.receive())
        except WorkerError as error:
            measured[worker] = Measurement(error=str(error))

    samples: dict[Worker, list[float]] = {}
    while working := [worker for worker in workers if not measured[worker].error]:
        try:
            samples = _take_turns(working, threshold)
            break
        except _FailedWhileTimed as failure:
            measured[failure.worker] = Measurement(error=str(failure))
    # After a fault on a card, every later call in that process may fail too.
    _start([worker for worker in workers if measured[worker].error])

    for worker, times in samples.items():
        measured[worker] = replace(measured[worker], seconds=statistics.typical(times), noise=statistics.noise(times))
    series = list(samples.values())
    comparison = statistics.compare(series[0], series[1], threshold) if len(series) == 2 else None
    return Row(case, list(measured.values()), comparison, rounds=len(series[0]) if series else 0)


class _FailedWhileTimed(Exception):
    def __init__(self, worker: Worker, error: WorkerError) -> None:
        super().__init__(str(error))
        self.worker = worker


def _sample(worker: Worker, calls: int) -> float:
    worker.send("time", calls=calls)
    try:
        return float(worker.receive()["seconds"])
    except WorkerError as error:
        raise _FailedWhileTimed(worker, error) from error


def _take_turns(workers: list[Worker], threshold: float) -> dict[Worker, list[float]]:
    slowest = max(_sample(worker, 1) for worker in workers)
    if slowest < _SAMPLE_SECONDS:  # a lone call is dominated by waking up
        slowest = max(_sample(worker, 4) for worker in workers)
    calls = math.ceil(_SAMPLE_SECONDS / slowest)
    samples: dict[Worker, list[float]] = {worker: [] for worker in workers}
    deadline = time.monotonic() + _CASE_SECONDS
    for rounds in range(1, _MOST_ROUNDS + 1):
        for worker in workers if rounds % 2 else reversed(workers):  # neither always goes first
            samples[worker].append(_sample(worker, calls))
        if rounds >= _LEAST_ROUNDS and time.monotonic() > deadline:
            break
        if rounds % _BATCH == 0 and _is_clear(list(samples.values()), threshold):
            break
    return samples


def _is_clear(series: list[list[float]], threshold: float) -> bool:
    if len(series) == 1:
        return statistics.noise(series[0]) < threshold / 2
    comparison = statistics.compare(series[0], series[1], threshold)
    return comparison.change != "unsure" and comparison.noise < threshold
