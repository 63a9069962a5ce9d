"""Waiting on several downloads or files at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

THREADS = 6
T = TypeVar("T")


R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in threads. The first failure, or Ctrl-C, ends it at once: an executor would wait for a stalled read."""
    pending = deque(enumerate(items))
    outcomes: SimpleQueue[tuple[int, R] | Exception] = SimpleQueue()

    def work() -> None:
        with suppress(IndexError):  # nothing is left
            while True:
                position, item = pending.popleft()
                try:
                    outcomes.put((position, function(item)))
                except Exception as error:
                    outcomes.put(error)

    results: dict[int, R] = {}
    count = len(pending)
    try:
        for _ in range(min(count, THREADS)):
            threading.Thread(target=work, daemon=True).start()
        while len(results) < count:
            outcome = outcomes.get()
            if isinstance(outcome, Exception):
                raise outcome
            results[outcome[0]] = outcome[1]
    finally:
        pending.clear()
    return [results[position] for position in range(count)]
