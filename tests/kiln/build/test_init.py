"""kiln-init lets a server finish, however its start script is written."""

import shlex
import signal
import subprocess
import sys

import pytest

from support.runner import CHECKOUT
from support.toys import write

SERVER = """
import signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "60"])
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print("ready", flush=True)
signal.sigwait({signal.SIGTERM})
time.sleep(0.2)
if worker.poll() is None and not signal.sigpending():
    open(sys.argv[1], "w").close()
"""


def init(script):
    command = [sys.executable, "-IS", CHECKOUT / "templates/service/init.py", "sh", "-c", script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("script", ["exec {}", "{}; true", "{} & wait", "sh -c '{}; true'; true"])
def test_the_server_alone_is_told_once_and_is_waited_for(tmp_path, script):
    server = shlex.join([sys.executable, str(write(tmp_path / "server.py", SERVER)), str(tmp_path / "finished")])
    with init(script.format(server)) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        process.wait(30)
        assert (tmp_path / "finished").exists()


def test_a_helper_that_ignores_the_signal_is_not_waited_for():
    with init("(trap '' TERM; echo ready; while echo; do sleep 0.1; done) & wait") as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM


def test_a_script_that_ends_by_itself_ends_the_container():
    with init("while echo; do sleep 0.1; done & exit 7") as process:
        assert process.wait(30) == 7
