"""The command of an image that is no server."""

import sys

import pytest

from kiln_selftest.manifest import Manifest
from kiln_selftest.serve import command


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(words, script=b"", mode=0o755):
        (tmp_path / "start.sh").write_bytes(script)
        (tmp_path / "start.sh").chmod(mode)
        return command.check(Manifest(starts=words), {"PATH": "/usr/bin:/bin"}, str)

    return start


@pytest.mark.parametrize(
    ("words", "script", "said"),
    [
        (["not-installed", "app:app"], b"", "not-installed is not on PATH"),
        (["/not/there.sh"], b"", "add it under [files]"),
        (["start.sh"], b"#!/bin/sh\n", "write ./start.sh"),
        (["./start.sh"], b"#!/bin/sh\r\necho hello\r\n", "Windows line ends"),
        (["./start.sh"], b"#!/usr/bin/env sh\r\necho hello\r\n", "Windows line ends"),
        (["sh", "start.sh"], b"set -e\r\necho hello\r\n", "Windows line ends"),
        (["./start.sh"], b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (["./start.sh"], b"echo hello\n", "no #! line"),
        (["./start.sh"], b"#!/usr/local/bin/python2\n", "names /usr/local/bin/python2"),
        (["./start.sh"], b"#!/bin/sh\nexec not-installed\n", "not-installed: not found"),
        (["sh", "-c", "kill -SEGV $$"], b"", "SIGSEGV"),
        ([sys.executable, "main.py"], b"", "can't open file"),
        ([sys.executable, "-m", "not_there"], b"", "the package that has not_there"),
    ],
)
def test_one_that_cannot_start_fails_with_the_cause(start, words, script, said):
    check = start(words, script)
    assert check.outcome == "failed" and said in check.detail


def test_a_script_that_is_not_executable_fails(start):
    assert "chmod +x" in start(["./start.sh"], b"#!/bin/sh\n", 0o644).fix


@pytest.mark.parametrize("script", [b"echo done", b"sleep 600", b"echo 'usage: tool FILE'; exit 2"])
def test_a_job_a_worker_and_a_tool_pass(start, script):
    assert start(["./start.sh"], b"#!/bin/sh\n" + script).outcome == "passed"


def test_one_that_starts_and_then_wants_its_surroundings_only_warns(start):
    check = start(["sh", "-c", "echo cannot reach the queue; exit 1"])
    assert check.outcome == "warned" and "cannot reach the queue" in check.detail


def test_weights_that_it_says_are_lost_are_named(start):
    check = start(["echo", "Some weights are newly initialized: ['head.bias']"])
    assert (check.id, check.outcome) == ("host.command", "warned") and "head.bias" in check.detail


@pytest.mark.slow
def test_it_is_a_check_of_the_host_tier(image):
    image.stack["starts"] = ["not-installed"]
    assert image.test("host", "host.command").report["verdict"] == "failed"
