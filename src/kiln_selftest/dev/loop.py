"""Starts a round for each line on stdin, and ends with its input. Has no threads, so that it can fork."""

import argparse
import ctypes
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace

from kiln_selftest import manifest
from kiln_selftest.dev.rounds import Round
from kiln_selftest.serve import options, process

_PR_SET_CHILD_SUBREAPER = 36


def main(arguments: list[str]) -> int:
    """The one argument is JSON, with the server's `command` and `port`, and the `live` files that may change."""
    given, stack = json.loads(arguments[0]), manifest.load(None)
    tempfile.tempdir = os.environ.pop("KILN_SELFTEST_SCRATCH", None)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a server's daemons come here, and so are found
    options.add(parser := argparse.ArgumentParser())
    config = options.configure(parser.parse_args([]), stack, frozenset({"serve"}))
    assert config
    each_round = Round(stack, replace(config, command=given["command"], port=given["port"]), given["live"])
    scratch = os.path.join(tempfile.gettempdir(), "round")
    for line in sys.stdin:
        _end_descendants(but=each_round.spawner.parent_pid)
        shutil.rmtree(scratch, ignore_errors=True)
        os.mkdir(scratch)
        if os.fork() == 0:
            try:
                tempfile.tempdir = scratch
                each_round.play(int(line))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
    _end_descendants(but=None)
    return 0


def _end_descendants(but: int | None) -> None:
    """At once, and with them whatever they hold: the port, and the card's memory."""
    while True:
        everyone, family = list(process.all_processes()), [os.getpid()]
        for parent in family:
            family += [each.pid for each in everyone if each.parent == parent]
        doomed = [each for each in everyone if each.pid in family[1:] and each.pid != but and _holds_anything(each)]
        for each in doomed:
            with suppress(ProcessLookupError):
                os.kill(each.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not doomed:
            return
        time.sleep(0.01)


def _holds_anything(member: process.Member) -> bool:
    """A process is a zombie as soon as its first thread has ended, and its files stay open until the last has."""
    with suppress(OSError):
        return member.state != "Z" or len(os.listdir(f"/proc/{member.pid}/task")) > 1
    return False
