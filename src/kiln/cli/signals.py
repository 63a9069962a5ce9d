"""Signals that end kiln in order, and that never wait behind a blocking call."""

import os
import signal
import sys
import threading
import time

_NUDGE = signal.SIGURG  # ignored by default, so one that comes as kiln exits does no harm
_NUDGE_SECONDS, _NUDGES = 0.05, 100


def install() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)  # unwinds, so containers are removed
    sys.unraisablehook = _interrupt_again
    arrivals, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(_NUDGE, lambda *_: None)
    threading.Thread(target=_wake_main_thread, args=(arrivals,), daemon=True).start()


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops a KeyboardInterrupt that is raised in a finaliser, such as that of a child's Popen."""
    if dropped.exc_type is KeyboardInterrupt:
        threading.Timer(_NUDGE_SECONDS, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(dropped)


def _wake_main_thread(arrivals: int) -> None:
    """Python runs handlers only in the main thread, between bytecodes.

    A signal that comes just before that thread blocks, or that goes to another thread, would wait until the call
    returns: for ever, on a quiet container. A nudge can come too early in the same way, so it is repeated.
    """
    while numbers := os.read(arrivals, 4096):
        for _ in range(_NUDGES if set(numbers) != {_NUDGE} else 0):
            signal.pthread_kill(threading.main_thread().ident or 0, _NUDGE)
            time.sleep(_NUDGE_SECONDS)
