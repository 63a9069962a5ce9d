"""A container in the place of kiln's own process: with its input, output, terminal and signals."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kiln.engine import container
from kiln.engine.base import Engine

_GRACE_SECONDS = 10
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _ReaderGone(Exception):
    """As in `kiln run ... | head`."""


def stdin() -> int | None:
    """The descriptor to feed a container from. A background job that read its terminal would be stopped."""
    if sys.stdin is None:  # it was closed, and its number has gone to one of kiln's own files
        return None
    with suppress(OSError):
        if os.isatty(0) and os.tcgetpgrp(0) != os.getpgrp():
            return None
    return 0


def run(engine: Engine, container_id: str, spec: container.Container, *, stdout: int = 1) -> int:
    with ExitStack() as cleanup:

        def on_start() -> None:
            cleanup.enter_context(_forwarding_signals(engine, container_id, spec))
            if spec.tty:
                cleanup.enter_context(_terminal(engine, container_id))

        try:
            return container.attend(engine, container_id, spec, _writer(stdout), _writer(2), on_start)
        except _ReaderGone:
            return 128 + signal.SIGPIPE


def _writer(descriptor: int) -> container.Sink:
    def write(data: bytes) -> None:
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
            except BrokenPipeError:
                raise _ReaderGone from None

    return write


@contextmanager
def _handling(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = signal.getsignal(number)
    if (number, before) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
        signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def _later(seconds: float, call: Callable[..., object], *arguments: object) -> None:
    """In a thread, since a signal's handler may have interrupted a request to the engine."""

    def attempt() -> None:
        with suppress(OSError):  # the container has ended
            call(*arguments)

    timer = threading.Timer(seconds, attempt)
    timer.daemon = True
    timer.start()


@contextmanager
def _forwarding_signals(engine: Engine, container_id: str, spec: container.Container) -> Iterator[None]:
    """The command gets the signal, and time to end in order. A second signal kills it."""
    received: list[int] = []

    def forward(number: int, frame: object) -> None:
        if spec.stop_signal and number in (signal.SIGINT, signal.SIGTERM):  # a server stops as it was tested to
            number = signal.Signals[spec.stop_signal].value
        _later(0, engine.api.kill, container_id, signal.SIGKILL.value if received else number)
        _later(spec.stop_grace or _GRACE_SECONDS, engine.api.kill, container_id)
        received.append(number)

    with ExitStack() as handlers:
        for number in _ENDING:
            handlers.enter_context(_handling(number, forward))
        yield


@contextmanager
def _terminal(engine: Engine, container_id: str) -> Iterator[None]:
    """Keys go to the container's terminal as they are typed, Ctrl-C among them."""

    def resize(*_: object) -> None:
        with suppress(OSError):
            size = os.get_terminal_size(1)
            _later(0, engine.api.resize, container_id, size.lines, size.columns)

    settings = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        resize()
        with _handling(signal.SIGWINCH, resize):
            yield
    finally:
        with suppress(termios.error):  # the terminal has hung up
            termios.tcsetattr(0, termios.TCSADRAIN, settings)
