"""What `kiln dev` keeps loaded between servers, and what it must not."""

import os
import signal
import sys
import venv

import pytest

from kiln_selftest.dev import spawning
from support.toys import write

pytestmark = pytest.mark.slow

LIBRARIES = {
    "calm": "import os; PID, SETTING, CALLS = os.getpid(), os.getenv('SETTING'), []",
    "threaded": "import os, threading; PID = os.getpid(); threading.Timer(600, print).start()",
    "nosy": "import os; PID, TEXT = os.getpid(), open('config').read()",
    "device": "import os; PID, FILE = os.getpid(), open('/dev/full')",
    "curious": "import os; PID, GIVEN = os.getpid(), os.getenv('GIVEN')",
    "gevent": "import os; PID = os.getpid()",
    "unused": "raise SystemExit(open('was-imported', 'w'))",
}


@pytest.fixture
def serve(tmp_path, run_folder, monkeypatch):
    """`serve(code)` runs a server to its end, as a round would, and gives what it printed."""
    venv.create(tmp_path / "venv", symlinks=True)
    for name, code in LIBRARIES.items():
        write(next(tmp_path.glob("venv/lib/*/site-packages")) / f"{name}.py", code)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))
    monkeypatch.setattr("tempfile.tempdir", str(run_folder))
    monkeypatch.chdir(tmp_path)
    live = [str(write(tmp_path / name, "")) for name in ("server.py", "config")]
    command, env = [sys.executable, "-m", "server"], {"PYTHONDONTWRITEBYTECODE": "1", "GIVEN": "1"}
    spawner = spawning.Spawner(command, env, live)

    def run(code):
        write(tmp_path / "server.py", f"import os\n{code}\nos._exit(7)")
        server = spawner.spawn(command, env)
        with server.stdout:
            printed = server.stdout.read().decode().strip()
        assert server.wait(60) == 7, printed
        return printed if spawner.learn(is_ready=True) else run(code)

    yield run
    os.kill(spawner.parent_pid, signal.SIGKILL)


def test_a_library_is_loaded_once_and_keeps_nothing_of_the_last_server(serve, tmp_path):
    code = "import calm, importlib.util as u; u.find_spec('unused'); calm.CALLS += [1]\n"
    code += "print(calm.PID != os.getpid(), calm.CALLS)"
    assert [serve(code) for _ in range(3)] == ["False [1]", "True [1]", "True [1]"]
    assert not (tmp_path / "was-imported").exists()


@pytest.mark.parametrize(("name", "is_calm_kept"), [("threaded", 1), ("nosy", 1), ("device", 1), ("gevent", 0)])
def test_what_a_fork_would_break_is_imported_by_each_server(serve, name, is_calm_kept):
    code = f"import calm, {name}; print(int(calm.PID != os.getpid()), {name}.PID == os.getpid())"
    assert [serve(code) for _ in range(3)] == ["0 True", *[f"{is_calm_kept} True"] * 2]


def test_a_variable_that_the_code_sets_before_an_import_is_never_stale(serve):
    def having(setting):
        line = f"os.environ.setdefault('SETTING', {setting!r})" if setting else ""
        return serve(f"{line}\nimport calm; print(calm.SETTING, calm.PID != os.getpid())")

    settings = [None, "a", "a", "b", None]
    assert list(map(having, settings)) == ["None False", "a False", "a True", "b False", "None False"]


def test_a_variable_that_the_code_removes_is_absent_and_not_empty(serve):
    code = "del os.environ['GIVEN']\nimport curious; print(curious.GIVEN, curious.PID != os.getpid())"
    assert [serve(code) for _ in range(2)] == ["None False", "None True"]


def test_only_this_python_is_forked(tmp_path):
    env = {"PATH": f"{tmp_path}:{os.path.dirname(sys.executable)}:/bin"}
    for name, first in (("tool", sys.executable), ("start", "/bin/sh"), ("flagged", f"{sys.executable} -O")):
        write(tmp_path / name, f"#!{first}\n").chmod(0o755)
    commands = ["/opt/kiln/bin/kiln-init tool a", "python -u -m app", "start", "flagged", "python -O app.py", "absent"]
    expected = [[f"{tmp_path}/tool", "a"], ["-m", "app"], None, None, None, None]
    assert [spawning.python_arguments(each.split(), env) for each in commands] == expected
