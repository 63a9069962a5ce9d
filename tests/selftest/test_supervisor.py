"""Whatever a check does to its process, it gets one result, and the others still run."""

import os
import signal
import subprocess
import threading
import time
from xml.etree import ElementTree

import pytest

from kiln_selftest import explain
from kiln_selftest.runner.child import Child
from support import signals
from support.processes import is_running
from support.toy_image import run_suite

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("supervisor")]

UNRULY = """
import ctypes, json, os, signal, subprocess, sys, threading, time, pytest
from concurrent.futures import ThreadPoolExecutor

def test_first(): pass
def test_abort():
    print("last words \\x1b[31m<&>", flush=True)
    os.abort()
def test_sigill(): os.kill(os.getpid(), signal.SIGILL)
def test_hang():
    child = subprocess.Popen(["sleep", "600"])
    open(os.environ["PID_FILE"], "w").write(str(child.pid))
    time.sleep(600)
def test_silent_exit():
    if os.fork() == 0:
        time.sleep(600)  # holds the supervisor's pipe open
    os._exit(0)
def test_pytest_exit(): pytest.exit("enough", returncode=0)
def test_sys_exit(): sys.exit(0)
def test_assertion(): assert 1 + 1 == 3
def test_forged_result(): print('{"event": "finished", "printed": 0}')
def test_skip(): pytest.skip("needs a microphone")
@pytest.mark.xfail(reason="known")
def test_xfail(): assert False
@pytest.fixture
def messy():
    yield
    raise OSError("cannot clean up")
def test_teardown(messy): pass
def test_waived(): assert False
def test_returns_false(): return 1 + 1 == 3
def test_returns_true(): return 1 + 1 == 2
def wrong(): assert 1 + 1 == 3
def test_thread(): threading.Thread(target=wrong).start()
def test_sound_thread(): threading.Thread(target=test_first).start()
def test_thread_of_a_library(): threading.Thread(target=json.loads, args=[""]).start()
def test_pool():
    with ThreadPoolExecutor() as pool: pool.submit(wrong)
def test_pool_that_is_asked():
    with ThreadPoolExecutor() as pool, pytest.raises(AssertionError): pool.submit(wrong).result()
def test_helper(): __import__("helper").wrong()
def test_last(): pass
"""

ISOLATION = """
import importlib.util, os, pathlib, pytest
from helper import VALUE

def test_own_conftest_and_helpers(from_conftest): assert (from_conftest, VALUE) == (1, 2)
def test_the_stacks_packages_win():
    import packaging, pluggy, typing_extensions
    assert packaging.__version__ == pluggy.__version__ == typing_extensions.__version__ == "0.1"
def test_ours_do_not_leak():
    assert not any(map(importlib.util.find_spec, ["pygments", "elftools", "iniconfig", "report"]))
def test_our_pytest_runs(): assert pytest.__version__ != "0.1"
@pytest.mark.parametrize("name", ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"])
def test_cache_is_fresh(name): assert not list(pathlib.Path(os.environ[name]).glob("*"))
"""


@pytest.fixture(scope="module")
def unruly(make_image):
    image = make_image()
    image.selftest = {"timeout": 5, "waive": {"host.user.unruly/test_it.py::test_waived": "tracked upstream"}}
    image.env["PID_FILE"] = str(image.folder / "pid")
    image.write("tests/0-unruly/test_it.py", UNRULY)
    image.write("tests/0-unruly/helper.py", "def wrong(): assert 1 + 1 == 3\n")
    image.env["PYTHONOPTIMIZE"] = "1"
    image.write("tests/0-unruly/test_fatal_import.py", "import os\nos.kill(os.getpid(), 11)\n")
    image.write("tests/1-test_dies.py", "import os\nos.abort()\n")
    image.write("tests/2-test_syntax.py", "def test_a(:\n")
    image.write("tests/3-nothing/notes.txt", "")
    image.write("tests/4-bad-conftest/conftest.py", "import missing_module\n")

    passing, failing = "def test_it(): pass\n", "def test_it(): assert False\n"
    conftests = {
        "dropping": "def pytest_collection_modifyitems(items): items.clear()\n",
        "exiting": "import pytest\ndef pytest_sessionstart(): pytest.exit('bye', returncode=0)\n",
        "quitting": "import sys; sys.exit(0)\n",
    }
    for name, conftest in conftests.items():
        image.write(f"tests/6-{name}/conftest.py", conftest)
        image.write(f"tests/6-{name}/test_it.py", passing)
    image.selftest["tests"] = ["0-unruly", "7-no-files"]
    image.write("tests/8-skipping/test_it.py", "import pytest\ndef test_it(): pytest.skip('no microphone')\n")
    for path, text in {"test_it.py": passing, "build/test_it.py": failing, "dist/deep/test_it.py": failing}.items():
        image.write(f"tests/9-outputs/{path}", text)

    image.write("tests/5-isolated/test_it.py", ISOLATION)
    image.write("tests/5-isolated/helper.py", "VALUE = 2\n")
    image.write("tests/5-isolated/conftest.py", "import pytest\n@pytest.fixture\ndef from_conftest(): return 1\n")
    image.write("tests/5-isolated/pytest.ini", "[pytest]\naddopts = --collect-only\n")
    for name in ("packaging", "pluggy", "typing-extensions", "pytest"):
        image.install(name, "0.1")
    image.install("plugin", "1", {"bomb.py": "raise SystemExit\n"})
    (next(image.site.glob("plugin-*")) / "entry_points.txt").write_text("[pytest11]\nbomb = bomb\n")
    (image.site / "early.pth").write_text("import packaging, sys; sys.stdout.write('a banner')\n")
    warm = str(image.write("warm/kernel.so", "").parent)
    image.env |= {"PYTEST_ADDOPTS": "--collect-only", "TORCHINDUCTOR_CACHE_DIR": warm, "TRITON_CACHE_DIR": warm}
    return image, image.test("host", "user", "--junit", image.folder / "out/junit.xml")


@pytest.mark.parametrize(
    ("test", "outcome", "words"),
    [
        ("first", "passed", []),
        ("abort", "failed", ["SIGABRT", "last words", "in test_abort"]),
        ("sigill", "failed", ["SIGILL", "CPU flags"]),
        ("hang", "failed", ["hung", "5 s", "in test_hang"]),
        ("silent_exit", "failed", ["exited with status 0"]),
        ("pytest_exit", "failed", []),
        ("sys_exit", "failed", ["SystemExit"]),
        ("assertion", "failed", ["assert (1 + 1) == 3", "test_it.py:"]),
        ("forged_result", "passed", []),
        ("skip", "skipped", ["needs a microphone"]),
        ("xfail", "warned", ["known"]),
        ("teardown", "failed", ["cannot clean up"]),
        ("waived", "warned", ["tracked upstream", "AssertionError"]),
        ("returns_false", "failed", ["returned False"]),
        ("returns_true", "passed", []),
        ("thread", "failed", ["assert (1 + 1) == 3", "in wrong"]),
        ("sound_thread", "passed", []),
        ("thread_of_a_library", "passed", []),
        ("pool", "failed", ["in wrong"]),
        ("pool_that_is_asked", "passed", []),
        ("helper", "failed", ["helper.py:1"]),
        ("last", "passed", []),
    ],
)
def test_each_ending_has_its_outcome(unruly, test, outcome, words):
    detail = unruly[1].detail(f"host.user.unruly/test_it.py::test_{test}", outcome)
    assert [word for word in words if word not in detail] == [], detail


@pytest.mark.parametrize(
    ("entry", "word"),
    [
        ("test_dies.py", "SIGABRT"),
        ("unruly/test_fatal_import.py", "SIGSEGV"),
        ("test_syntax.py", "SyntaxError"),
        ("nothing", "No tests"),
        ("bad-conftest", "missing_module"),
        ("dropping", "left out every one"),
        ("exiting", "ended it first"),
        ("quitting", "status 0"),
        ("no-files", "holds no file"),
        ("skipping", "every one was skipped. The first says: no microphone"),
    ],
)
def test_an_entry_that_yields_no_test_fails(unruly, entry, word):
    assert word in unruly[1].detail(f"host.user.{entry}", "failed")


def test_tests_under_build_and_dist_run_even_if_their_files_have_one_name(unruly):
    checks = {check["id"]: check["outcome"] for check in unruly[1].report["checks"] if "outputs" in check["id"]}
    assert checks == {
        "host.user.outputs/test_it.py::test_it": "passed",
        "host.user.outputs/build/test_it.py::test_it": "failed",
        "host.user.outputs/dist/deep/test_it.py::test_it": "failed",
    }


def test_an_entry_whose_tests_the_keyword_leaves_out_is_not_empty(image):
    image.write("tests/0-smoke/test_it.py", "def test_slow(): assert False\n")
    image.write("tests/1-other/test_it.py", "def test_quick(): pass\n")
    (check,) = image.test("host", "user and not slow").checks
    assert check["id"] == "host.user.other/test_it.py::test_quick"


def test_tests_are_isolated_from_the_payload_and_from_ambient_settings(unruly):
    outcomes = {c["id"]: (c["outcome"], c["detail"]) for c in unruly[1].report["checks"] if "isolated" in c["id"]}
    assert list(outcomes.values()) == [("passed", "")] * 6, outcomes


def test_report_progress_and_junit_agree(unruly):
    image, result = unruly
    checks = result.report["checks"]
    assert (result.status, result.report["verdict"]) == (1, "failed")
    assert len(checks) == len({check["id"] for check in checks})
    assert all(check["id"] in result.stderr for check in checks)
    junit = ElementTree.parse(image.folder / "out/junit.xml").getroot()
    assert [case.get("name") for case in junit.iter("testcase")] == [check["id"] for check in checks]
    failed = sum(check["outcome"] == "failed" for check in checks)
    assert len(list(junit.iter("failure"))) == int(junit.get("failures")) == failed


def test_a_hung_check_leaves_no_process(unruly):
    assert not is_running((unruly[0].folder / "pid").read_text())


def hang_up(process, _):
    process.stdin.close()


@pytest.mark.parametrize("stop", [subprocess.Popen.send_signal, signals.send_past_main_thread, hang_up])
def test_sigterm_or_the_end_of_stdin_stops_the_workers(image, stop):
    pid_file = image.folder / "pid"
    source = f"""
import os, time
def test_wait():
    assert "KILN_SELFTEST_LEASH" not in os.environ
    open("{pid_file}", "w").write(str(os.getpid()))
    time.sleep(600)
"""
    image.write("tests/0-test_wait.py", source)
    command, env = image.command("--tier", "host", "-k", "user"), {**image.env, "KILN_SELFTEST_LEASH": "stdin"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        stop(process, signal.SIGTERM)
        assert process.wait(30) == 130
    assert not is_running(pid_file.read_text())


@pytest.mark.parametrize(("watched", "held", "status"), [("stdin", True, 0), ("stdin", False, 130), ("", False, 0)])
def test_the_end_of_stdin_ends_a_run_only_if_it_is_watched(image, watched, held, status):
    command, env = image.command("--tier", "image", "-k", "pins"), {**image.env, "KILN_SELFTEST_LEASH": watched}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE if held else subprocess.DEVNULL) as process:
        assert process.wait(60) == status


def test_our_own_suites_may_not_skip_undeclared(tmp_path):
    suite = tmp_path / "test_skips.py"
    suite.write_text(
        "import os, pytest\nfrom kiln_selftest.outcomes import skip\n"
        "def test_declared(): skip('no such thing here')\n"
        "def test_undeclared(): pytest.importorskip('absent')\n"
        "@pytest.mark.fragile('use the other form')\ndef test_fragile(): os.abort()\n"
    )
    checks = run_suite(tmp_path, suite)
    assert {name: check.outcome for name, check in checks.items()} == {
        "host.declared": "skipped",
        "host.undeclared": "failed",
        "host.fragile": "warned",
    }
    assert "SIGABRT" in checks["host.fragile"].detail
    assert "use the other form" in checks["host.fragile"].detail


@pytest.mark.parametrize(
    ("keyword", "selected"),
    [("numerics", set()), ("not numerics", {"host.matmul", "host.import[PIL]"}), ("pil", {"host.import[PIL]"})],
)
def test_a_keyword_is_matched_with_ids_and_not_with_the_names_of_files(tmp_path, keyword, selected):
    suite = tmp_path / "test_numerics.py"
    suite.write_text(
        "import pytest\ndef test_matmul(): pass\n"
        "@pytest.mark.parametrize('module', ['PIL'])\ndef test_import(module): pass\n"
    )
    assert set(run_suite(tmp_path, suite, keyword=keyword)) == selected


@pytest.mark.parametrize(
    ("machine", "line", "lacking", "present"),
    [
        ("x86_64", "flags\t: sse4_2 avx avx2 fma", "avx512f", "avx2"),
        ("aarch64", "Features\t: atomics", "sve", "atomics"),
    ],
)
def test_sigill_names_the_flags_that_the_host_lacks(tmp_path, monkeypatch, machine, line, lacking, present):
    monkeypatch.setattr("platform.machine", lambda: machine)
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    words = explain.exit_status(-signal.SIGILL, tmp_path / "cpuinfo").split()
    assert lacking in words
    assert present not in words


@pytest.mark.parametrize(("load", "heard"), [(0.5, 0), (3, 1)])
def test_time_limits_stretch_on_an_overloaded_host(tmp_path, monkeypatch, load, heard):
    monkeypatch.setattr("os.getloadavg", lambda: (load * os.cpu_count(), 0, 0))
    slow = ["sh", "-c", """sleep 2; echo '{"event": "result"}'"""]
    with Child(slow, dict(os.environ), tmp_path, threading.Event()) as child:
        assert len(list(child.events(lambda: 1.2))) == heard
