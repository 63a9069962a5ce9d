"""A container's first process. It runs a command, passes signals on to it, reaps orphans, and ends when it does.

Unlike tini, it outlasts a start script that dies of the stop signal, so that the server under it can finish.
"""

import ctypes
import os
import signal
import sys

_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_STOPPING, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_TERMINAL = 0x80  # SI_KERNEL: the command shares our process group, and has had that signal already
_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    for path in filter(None, os.environ.get("KILN_MOUNTED_MODELS", "").split(":")):
        if not (os.path.isfile(path) or (os.path.isdir(path) and os.listdir(path))):
            fix = "`kiln export models` writes it, to be mounted there"
            print(f"kiln-init: the model at {path} is not in this image, and is not mounted. {fix}", file=sys.stderr)
            return 1
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come here under `docker run --init` too
    try:
        child = os.posix_spawnp(
            command[0], command, os.environ, setsigmask=(), setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"kiln-init: cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    stop = None
    while True:
        received = signal.sigwaitinfo(awaited)
        stop = received if received.si_signo in _STOPPING else stop
        if received.si_signo != signal.SIGCHLD:
            _pass_on(received, child)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                if stop:
                    _stop_orphans(stop)
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status


def _pass_on(received: signal.struct_siginfo, pid: int) -> None:
    if received.si_code != _FROM_TERMINAL:
        os.kill(pid, received.si_signo)


def _stop_orphans(stop: signal.struct_siginfo) -> None:
    """Each gets the signal once. A server's own workers get none, since they are its to stop."""
    told: set[int] = set()
    while orphans := {int(pid) for pid in os.listdir("/proc") if _is_child_that_heeds(pid, stop.si_signo)}:
        for pid in orphans - told:
            _pass_on(stop, pid)
        told |= orphans
        os.wait()


def _is_child_that_heeds(pid: str, number: int) -> bool:
    try:
        with open(f"/proc/{int(pid)}/status", "rb") as file:
            status = dict(line.split(b":", 1) for line in file)
    except (OSError, ValueError):  # it has just ended, or is no process
        return False
    return int(status[b"PPid"]) == os.getpid() and not int(status[b"SigIgn"], 16) >> (number - 1) & 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else "usage: kiln-init COMMAND...")
