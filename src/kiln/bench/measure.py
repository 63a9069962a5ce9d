"""Time each case in one image, or in two by turns."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kiln.bench import statistics
from kiln.bench.results import Case, Measurement, Results, Row
from kiln.bench.session import Session, WorkerError
from kiln.util.errors import BadInput, nearest

_SAMPLE_SECONDS = 0.004  # short, so that some samples escape whatever else the machine is doing
_LEAST_ROUNDS, _BATCH, _MOST_ROUNDS = 6, 16, 96
_CASE_SECONDS = 4
_AGREEING_PASSES, _MOST_PASSES = 3, 5


def run(sessions: Sequence[Session], workloads: Sequence[str], threshold: float, now: Callable[[str], None]) -> Results:
    """Two like processes can differ for as long as they live. So a change must recur in new ones."""
    _start(sessions)
    pending = _choose(sessions, workloads)
    history: dict[Case, list[Row]] = defaultdict(list)
    for number in range(_MOST_PASSES):
        if number:
            now(f"measuring {len(pending)} again in new processes")
            _start(sessions)
        for index, case in enumerate(pending):
            if not number and (not index or case.workload != pending[index - 1].workload):
                now(case.workload)
            history[case].append(_measure(sessions, case, threshold))
        if not (pending := [case for case in pending if not _is_settled(history[case])]):
            break
    rows = [conclude(passes) for passes in history.values()]
    return Results.of([session.subject for session in sessions], rows, threshold)


def _start(sessions: Sequence[Session]) -> None:
    for session in sessions:
        session.start()
    for session in sessions:
        session.greet()


def _choose(sessions: Sequence[Session], workloads: Sequence[str]) -> list[Case]:
    if len({session.subject.device for session in sessions}) > 1:
        places = " and ".join(f"{session.name} runs on {session.subject.device}" for session in sessions)
        raise BadInput("bench.devices", f"{places}: their times do not compare", "Add --no-device to use the CPU.")
    known = {case.workload for case in sessions[0].cases}
    if unknown := [name for name in workloads if name not in known]:
        raise BadInput("bench.workload", f"there is no workload `{unknown[0]}`", nearest(unknown[0], known))
    return [case for case in sessions[0].cases if not workloads or case.workload in workloads]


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


def _measure(sessions: Sequence[Session], case: Case, threshold: float) -> Row:
    measured: dict[Session, Measurement] = {}
    for session in sessions:  # both compile at once
        session.send("prepare", workload=case.workload, mode=case.mode, size=case.size)
    for session in sessions:
        try:
            measured[session] = Measurement(**session.receive())
        except WorkerError as error:
            measured[session] = Measurement(error=str(error))

    samples: dict[Session, list[float]] = {}
    while working := [session for session in sessions if not measured[session].error]:
        try:
            samples = _take_turns(working, threshold)
            break
        except _FailedWhileTimed as failure:
            measured[failure.session] = Measurement(error=str(failure))
    # After a fault on a card, every later call in that process may fail too.
    _start([session for session in sessions if measured[session].error])

    for session, times in samples.items():
        measured[session] = replace(measured[session], seconds=statistics.typical(times), noise=statistics.noise(times))
    series = list(samples.values())
    comparison = statistics.compare(series[0], series[1], threshold) if len(series) == 2 else None
    return Row(case, list(measured.values()), comparison, rounds=len(series[0]) if series else 0)


class _FailedWhileTimed(Exception):
    def __init__(self, session: Session, error: WorkerError) -> None:
        super().__init__(str(error))
        self.session = session


def _sample(session: Session, calls: int) -> float:
    session.send("time", calls=calls)
    try:
        return float(session.receive()["seconds"])
    except WorkerError as error:
        raise _FailedWhileTimed(session, error) from error


def _take_turns(sessions: list[Session], threshold: float) -> dict[Session, list[float]]:
    slowest = max(_sample(session, 1) for session in sessions)
    if slowest < _SAMPLE_SECONDS:  # a lone call is dominated by waking up
        slowest = max(_sample(session, 4) for session in sessions)
    calls = math.ceil(_SAMPLE_SECONDS / slowest)
    samples: dict[Session, list[float]] = {session: [] for session in sessions}
    deadline = time.monotonic() + _CASE_SECONDS
    for rounds in range(1, _MOST_ROUNDS + 1):
        for session in sessions if rounds % 2 else reversed(sessions):  # neither always goes first
            samples[session].append(_sample(session, calls))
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
