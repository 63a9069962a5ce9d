"""kiln on hosts that are set up oddly, and when it is stopped at a bad moment."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support import toys
from support.processes import is_running
from support.runner import Kiln


def as_a_stranger(kiln):
    """A UID that has no passwd entry, and that permissions bind."""
    become = ("unshare", "--user", "--map-user=4321", "--map-group=4321")
    if subprocess.run([*become, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    return Kiln(kiln.env, kiln.cwd, (*become, *kiln.program))


@pytest.mark.slow
@pytest.mark.parametrize("home", ["unset", "unreadable"])
def test_no_home_is_needed_where_kiln_home_is_set(world, tmp_path, home):
    (tmp_path / "closed").mkdir(mode=0)
    env = {"HOME": tmp_path / "closed" if home == "unreadable" else None, "PIP_CONFIG_FILE": None}
    kiln = as_a_stranger(world.kiln).using(**env, XDG_CONFIG_DIRS=tmp_path)
    kiln("lock", world.stack()).ok()
    kiln("render", "cpu", env={"KILN_CONFIG": None}).ok()
    assert kiln.json("build", "cpu", env={"DOCKER_HOST": None, "DOCKER_CONTEXT": "absent"}).rules == ["engine.missing"]


def test_with_no_home_at_all_kiln_home_is_asked_for(kiln):
    run = as_a_stranger(kiln).json("lock", "cpu", env={"HOME": None, "KILN_HOME": None})
    assert (run.status, run.rules) == (2, ["home.unwritable"])


def test_an_ascii_locale_reads_and_prints_any_text(kiln, tmp_path):
    toys.write(tmp_path / "语音/test_it.py", "")
    stack = toys.write(tmp_path / "mine.toml", 'extends = "cpu"\ndescription = "语音"\ntests = ["语音"]')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    assert 'description="语音"' in kiln("render", stack, env=ascii_only).ok().stdout


def test_a_podman_that_fails_every_call_is_one_line_and_a_log(kiln, tmp_path):
    script = f"""#!{sys.executable}
import socket, sys
with socket.socket(socket.AF_UNIX) as server:
    server.bind(sys.argv[-1].removeprefix("unix://"))
    server.listen()
    while connection := server.accept()[0]:
        print("http: panic serving\\n" + "goroutine 1 [running]\\n" * 50, flush=True)
        connection.close()
"""
    toys.write(tmp_path / "bin/podman", script).chmod(0o755)
    run = kiln.json("test", "any", env={"KILN_ENGINE": "podman", "PATH": tmp_path / "bin"}, timeout=30)
    assert (run.status, run.rules, len(run.stderr.splitlines())) == (3, ["engine.failed"], 2)
    log = kiln.home / "logs/podman-service.log"
    assert str(log) in run.stderr
    assert "panic" in log.read_text()


@pytest.mark.slow
def test_ctrl_c_is_not_lost_while_a_child_starts():
    program = """
from kiln.cli import signals
from kiln.util import processes
signals.install()
print(flush=True)
while True: processes.run(["true"])
"""
    for attempt in range(25):
        with subprocess.Popen([sys.executable, "-c", program], stdout=-1, stderr=subprocess.DEVNULL) as process:
            process.stdout.readline()
            time.sleep(0.01 + attempt / 5000)
            process.send_signal(signal.SIGINT)
            try:
                assert process.wait(20) == -signal.SIGINT
            finally:
                process.kill()


def test_a_child_ends_when_kiln_is_killed():
    program = """
from kiln.util import processes
processes.run(["true"])
with processes.child(["sleep", "600"]) as child:
    print(child.pid, flush=True)
    child.wait()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
        os.kill(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.02)
