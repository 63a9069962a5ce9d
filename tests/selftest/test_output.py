"""The text names every check, and gives each cause once."""

import io

import pytest

from kiln_selftest import output
from kiln_selftest.report import Check, Report

BROKEN = "OSError: no libmupti\n  at torch/__init__.py:1 in <module>\n  at {caller} in f"
DIED = (
    "The process died of SIGSEGV\nIts output:\n  Stack (most recent call first):\n    File {frame}\n    File {caller}"
)


def text(*checks):
    progress = output.Progress(stream := io.StringIO())
    for check in checks:
        progress(check)
    return stream.getvalue(), output.summary(Report("failed", list(checks), {}, 1))


def test_a_cause_stands_under_a_failure_and_keeps_each_checks_advice():
    progress, summary = text(
        Check("host.a", "warned", BROKEN.format(caller="a.py") + "\nWorkaround: use b."),
        Check("host.b", "failed", BROKEN.format(caller="b.py") + "\nFix: install it"),
        Check("host.c", "failed", BROKEN.format(caller="c.py") + "\nFix: install it"),
    )
    assert (progress.count("libmupti"), progress.count("as host.a")) == (1, 2)
    assert summary.split("\n\n")[0].splitlines() == [
        "",
        "FAILED host.b",
        "    OSError: no libmupti",
        "      at torch/__init__.py:1 in <module>",
        "      at b.py in f",
        "    Fix: install it",
        "    With the same cause:",
        "      failed host.c",
        "      warned host.a",
        "        Workaround: use b.",
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("AssertionError\n  at a.py:1 in f", "AssertionError\n  at a.py:2 in f"),
        ("Error: it says\nthis\n  at a.py:1 in f", "Error: it says\nthat\n  at a.py:1 in f"),
        (DIED.format(frame="a.py", caller="c.py"), DIED.format(frame="b.py", caller="c.py")),
        ("a is lost\nb is lost", "a is lost\nc is lost"),
    ],
)
def test_details_that_only_start_alike_are_two_causes(first, second):
    progress, summary = text(Check("host.a", "failed", first), Check("host.b", "failed", second))
    assert "as host.a" not in progress
    assert summary.count("FAILED") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [("import ctypes; ctypes.CDLL('libmupti.so.1')", "libmupti.so.1"), ("import os; os.abort()", "SIGABRT")],
)
def test_a_broken_torch_is_reported_once(image, source, cause):
    image.install("torch", "2.13.0", {"torch/__init__.py": source})
    progress, _, summary = image.run("--tier", "host").stdout.partition("\n\n")
    failed = [line.split()[1] for line in progress.splitlines() if line.startswith("failed")]
    assert len(failed) >= 4 and all(f" {name}\n" in summary for name in failed)
    assert (progress.count(cause), summary.count(cause)) == (1, 1)
