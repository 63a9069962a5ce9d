"""Ends the self-test when whoever started it is gone, even by SIGKILL.

With KILN_SELFTEST_LEASH=stdin, the starter holds our stdin open, and its end of file counts as SIGTERM.
Released images read the variable by that name.
"""

import os
import signal
import threading


def start() -> None:
    """The variable leaves the environment, as the stdin of our children is not the starter's."""
    if os.environ.pop("KILN_SELFTEST_LEASH", None) == "stdin":
        threading.Thread(target=_watch, args=(threading.get_ident(),), daemon=True).start()


def _watch(main_thread: int) -> None:
    while os.read(0, 4096):  # not sys.stdin, whose lock would hang the interpreter's exit
        pass
    signal.pthread_kill(main_thread, signal.SIGTERM)  # to that thread, which may be waiting for a server
