import threading
import time

import pytest

from kiln.util import progress
from kiln.util.errors import Finding, nearest


@pytest.fixture(autouse=True)
def nothing_reported(monkeypatch):
    monkeypatch.setattr(progress, "reported", [])


def test_one_cause_is_printed_once_with_every_check_that_it_failed(capsys):
    cause = "OSError: cannot read /tmp/kiln-{0}/ld.so.cache\n  at check_{0}.py:1 in test"
    failures = [Finding("error", f"device.check{number}", cause.format(number)) for number in range(13)]
    progress.report(*failures, Finding("error", "host.other", "OSError: something else"))
    said = capsys.readouterr().err
    assert (said.count("cannot read"), said.count("error: ")) == (1, 2)
    assert all(failure.rule in said for failure in failures)
    assert progress.reported[:13] == failures  # --json keeps each


def test_a_step_is_one_line_and_a_long_one_keeps_the_log_alive(capsys, monkeypatch):
    with progress.step("short") as now:
        now("a detail")
    assert capsys.readouterr().err.splitlines() == ["short: done in 0.0 s"]

    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    threads, said = threading.active_count(), ""
    with progress.step("long") as now:
        now("a detail")
        while "long ... 0 s: a detail" not in said:
            said += capsys.readouterr().err
    while threading.active_count() > threads:
        time.sleep(0.01)


@pytest.mark.parametrize(("word", "guess"), [("scan", None), ("user", None), ("biuld", "build"), ("Serv", "serve")])
def test_only_a_slip_gets_a_guess(word, guess):
    fix = nearest(word, ["build", "clean", "serve"])
    assert fix.startswith(f"Did you mean `{guess}`?" if guess else "Choose from: build")


@pytest.mark.parametrize(
    "secrets", [("deploy", "deploy:hunter2"), ("deploy:hunter2", "deploy"), ("deploy:h", ":hunter2")]
)
def test_secrets_that_overlap_are_hidden_whole(monkeypatch, secrets):
    monkeypatch.setattr(progress, "_secrets", set())
    for secret in secrets:
        progress.hide(secret)
    assert progress.redact("as deploy:hunter2, twice: deploy:hunter2") == "as ***, twice: ***"
