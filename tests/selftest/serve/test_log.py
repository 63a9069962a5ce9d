"""What is read from a server's log, and which fix is given."""

import json
import subprocess
import sys

import pytest

from kiln_selftest.manifest import Manifest
from kiln_selftest.report import Check
from kiln_selftest.serve import log, tracebacks
from kiln_selftest.serve.diagnosis import Diagnostician

SITE = "/opt/venv/lib/python3.11/site-packages"
READ_ONLY = "OSError: [Errno 30] Read-only file system: '/app/client.py'"
REFUSED = "_pickle.UnpicklingError: Weights only load failed.\n\tWeightsUnpickler error: Unsupported global: Net"


def traceback(error, *places):
    frames = (f'  File "{file}", line 7, in {function}\n    code()\n' for file, function in map(str.split, places))
    return f"Traceback (most recent call last):\n{''.join(frames)}{error}\n"


IN_ROUTE = traceback("KeyError: 'rope'", f"{SITE}/flask/app.py run", "/app/main.py predict", f"{SITE}/torch/nn.py call")
OF_LITSERVE = traceback(READ_ONLY, f"{SITE}/litserve/server.py generate_client_file")
OF_GUNICORN = "[1] [INFO] Control socket listening\n[1] [ERROR] Reason: Worker failed to boot."


def troubles(text):
    checks = (log.scan(sign, tracebacks.lines_of(text), Diagnostician(Manifest())) for sign in log.SIGNS)
    return {check.id: check.detail for check in checks if check.outcome != "passed"}


def death(text):
    diagnostician = Diagnostician(Manifest(serve={"default": True}))
    return diagnostician.of_death(Check("serve.start", "failed", "it exited"), ["sh"], text)


@pytest.mark.parametrize(
    ("text", "sign", "shown"),
    [
        ("\x1b[1mTraceback (most recent call last):\n│ main.py:3 in f │\nKeyError: 'rope'", "traceback", "rope"),
        (traceback(READ_ONLY, "/app/main.py generate_client_file"), "traceback", "Read-only"),
        ("torch._inductor.exc.InductorError: CppCompileError: C++ compile error", "compiler", "InductorError"),
        ("error: ub overflow, requires 2097152 bits", "compiler", "ub overflow"),
        ("torch._dynamo hit config.recompile_limit (8)", "eager-fallback", "recompile_limit"),
        ("Graph capture failed. Falling back to eager mode", "eager-fallback", "Falling back"),
        ("'aten::x' is not supported on the NPU backend and will fall back to run on the CPU", "eager-fallback", "::x"),
        ("Some weights of Bert ... and are newly initialized: ['head.bias', 'head.weight']", "weights", "head.weight"),
        ("- head.bias: found shape torch.Size([2]) in the checkpoint", "weights", "\nhead.bias\n"),
        ("layer.{0, 1}.bias | MISSING    | \ncls.bias | UNEXPECTED | ", "weights", ":\nlayer.{0, 1}.bias\nFix"),
        ("_IncompatibleKeys(missing_keys=['fc.bias'], unexpected_keys=['x'])", "weights", ":\nfc.bias\nFix"),
        ("WARNING:  No supported WebSocket library detected.", "missing", 'add "websockets"'),
        ("RuntimeWarning: Couldn't find ffmpeg or avconv - defaulting to ffmpeg", "missing", 'apt = ["ffmpeg"]'),
    ],
)
def test_each_sign(text, sign, shown, monkeypatch):
    monkeypatch.setenv("PATH", "")
    ((name, detail),) = troubles(text).items()
    assert name == f"serve.log[{sign}]" and shown in detail


@pytest.mark.parametrize(
    "text",
    [
        "INFO enforce_eager=False; torch.compile takes 12 s; Graph capturing finished",
        "_IncompatibleKeys(missing_keys=[], unexpected_keys=['x'])",
        "GET /git/ffmpeg.html 404 Not Found",
        OF_LITSERVE,
    ],
)
def test_what_is_no_sign(text, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert troubles(text) == {}


@pytest.mark.parametrize(
    "text",
    [
        IN_ROUTE,
        f"ERROR:    {IN_ROUTE}",
        f"{tracebacks.HEADER}:\n{IN_ROUTE}",
        "".join(f"(Worker pid=7) {line}\n" for line in IN_ROUTE.splitlines()) * 2,
        "".join(f"    | {line}\n" for line in IN_ROUTE.splitlines()),
        json.dumps({"exc_info": IN_ROUTE}),
    ],
)
def test_a_traceback_is_cut_down_to_its_innermost_frame_and_the_users(text):
    shown = f"KeyError: 'rope'\n  at {SITE}/torch/nn.py:7 in call\n  at /app/main.py:7 in predict"
    assert troubles(text)["serve.log[traceback]"] == f"The server met an exception:\n{shown}"


def test_an_exception_is_shown_however_much_follows_it():
    assert "/app/main.py:7 in predict" in death(IN_ROUTE + "".join(f"line {n}\n" for n in range(500))).detail


def test_what_every_worker_says_is_shown_once_and_its_parents_exception_is_not():
    workers = "".join(f"[2026-01-01 00:00:0{n} +0000] [{n}] Booting worker with pid: {n}\n{IN_ROUTE}" for n in range(3))
    halt = traceback("gunicorn.errors.HaltServer: <HaltServer 'Worker failed to boot.' 3>", f"{SITE}/arbiter.py reap")
    detail = death(f"{workers}During handling of the above exception, another exception occurred:\n{halt}").detail
    assert [detail.count(words) for words in ("Booting", "rope", "HaltServer", "During")] == [1, 1, 0, 0]
    assert "HaltServer" in death(halt).detail


@pytest.mark.parametrize(("read", "is_variable"), [("os.environ", True), ("{}", False)])
def test_a_variable_that_is_not_set_gets_its_fix(read, is_variable):
    said = subprocess.run([sys.executable, "-c", f"import os; {read}['NOT_SET']"], capture_output=True, text=True)
    assert death(said.stderr).fix.startswith("set NOT_SET under [env]") == is_variable


@pytest.mark.timeout(120)  # a quadratic pattern needs hours
@pytest.mark.parametrize("piece", ["a.", "a, ", " ", 'File "', "x.so", "Traceback (most recent call last):\n"])
def test_long_lines_take_linear_time(piece):
    text = f"Traceback (most recent call last):\n{piece * (400_000 // len(piece))}"
    assert list(troubles(text)) == ["serve.log[traceback]"] and death(text).fix == ""


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (traceback(READ_ONLY, "/app/main.py <module>"), "the root is read-only"),
        (traceback(READ_ONLY, "/app/main.py <module>") + "[7] Worker exiting\n[1] Worker failed to boot.", "the root"),
        (traceback(READ_ONLY, "/app/main.py <module>") + OF_GUNICORN, "the root is read-only"),
        ("mkdir: cannot create directory '/data': Read-only file system", "the root is read-only"),
        (traceback("OSError: We couldn't connect to 'https://hub.example'", "/app/main.py <module>"), "no network"),
        (traceback("PermissionError: [Errno 13] Permission denied: '/opt/m'", "/app/main.py <module>"), "chmod"),
        (traceback("ImportError: libGL.so.1: cannot open shared object file", "/app/main.py <module>"), "`apt`"),
    ],
)
def test_the_error_that_ended_it_gets_its_fix(text, fix):
    assert fix in death(text).fix


@pytest.mark.parametrize("before", [f"cannot cache: {READ_ONLY}\n", OF_LITSERVE, traceback(READ_ONLY, "/app/a.py f")])
@pytest.mark.parametrize("last", [traceback(REFUSED, "/app/main.py load"), "Weights only load failed"])
def test_an_earlier_error_gets_none(before, last):
    check = death(before + last)
    assert check.fix == "" and "Weights only load failed" in check.detail
