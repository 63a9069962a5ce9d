"""The serve tier against a loopback mock. Real servers and models are in test_real_models.py."""

import json
import os
import socket
import subprocess
import sys
import time
import types
from decimal import Decimal
from pathlib import Path

import pytest

from kiln.util import resources
from kiln_selftest.serve import answers, evaluation, kinds, log, media
from kiln_selftest.serve.client import ServerError
from support.processes import is_running
from support.runner import CHECKOUT
from support.toys import write

MOCK = CHECKOUT / "tests/support/model_server.py"
EVERYTHING = [f"--offers={kind}" for kind in kinds.ALL]


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def start(tmp_path, port):
    def start(*arguments, faults=(), timeout=60, says="", **variables):
        serve = {"command": [sys.executable, "-S", str(MOCK), "{port}", *faults], "port": port, "timeout": timeout}
        manifest = write(tmp_path / "manifest.json", json.dumps({"format": 1, "stack": {"serve": serve}}))
        command = [sys.executable, resources.SELFTEST / "__main__.py", "--json", "--tier=serve", f"--model={tmp_path}"]
        env = {**os.environ, "PIDS": str(tmp_path / "pids"), "SAYS": says, "http_proxy": "http://127.0.0.1:9"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([*command, f"--manifest={manifest}", *arguments], env=env | variables, **pipes)

    yield start
    if (tmp_path / "pids").exists():
        assert not list(filter(is_running, (tmp_path / "pids").read_text().split())), "the server was left running"


@pytest.fixture
def serve(start):
    def serve(*arguments, **options):
        with start(*arguments, **options) as process:
            report = json.load(process.stdout)
        return report | {"status": process.returncode} | {check["id"]: check for check in report.get("checks", [])}

    return serve


def with_outcome(report, outcome):
    return {check["id"].removeprefix("serve.") for check in report["checks"] if check["outcome"] == outcome}


def test_right_answers_of_every_kind_pass(serve):
    report = serve(*EVERYTHING)
    assert (report["status"], report["verdict"]) == (0, "partial")
    assert with_outcome(report, "passed") == {
        "start",
        "stream",
        "alive",
        *kinds.ALL,
        *(f"log[{name}]" for name in log.SIGNS),
    }


def test_a_server_with_a_short_context_is_asked_for_a_short_answer(serve):
    report = serve("--offers=chat", "--offers=image-chat", faults=["short-context"])
    assert with_outcome(report, "passed") >= {"chat", "image-chat", "stream"}


@pytest.mark.parametrize(
    ("fault", "failing", "said"),
    [
        ("nonsense", {"completion", "chat", "stream"}, "the of and to"),
        ("loops", {"completion", "chat", "stream"}, "repeats itself"),
        ("refuses", {"completion", "chat", "stream", "image-chat", "speech"}, "404"),
        ("error-as-200", {"completion", "chat", "stream", "image-chat", "speech"}, "out of memory"),
        ("one-piece", {"stream"}, "not as a stream"),
        ("cut-stream", {"stream"}, "broke off"),
        ("blind", {"image-chat"}, "lacks 'blue'"),
        ("deaf", {"transcription"}, "lacks 'weather'"),
        ("silence", {"speech"}, "silent"),
        ("noise", {"speech"}, "evenly loud"),
        ("fixed-length", {"speech"}, "does not follow"),
        ("mp3", {"speech"}, "not a PCM WAV"),
    ],
)
def test_a_wrong_answer_fails_its_own_check(serve, fault, failing, said):
    report = serve(*EVERYTHING, faults=[fault])
    assert (report["status"], with_outcome(report, "failed")) == (1, failing)
    assert said in report[f"serve.{min(failing)}"]["detail"]


def test_two_pictures_are_told_apart_by_the_whole_of_each_answer():
    def asked(*replies):
        bodies = (json.dumps({"choices": [{"message": {"content": reply}}]}).encode() for reply in replies)
        return answers.image_chat(types.SimpleNamespace(post=lambda path, **fields: next(bodies)))

    thought = "The user asks what colour the picture has. I should look at all of it before I answer. "
    assert thought[:20] in asked(f"{thought}Red.", f"{thought}Blue.")
    with pytest.raises(ServerError, match="the same answer"):
        asked("Red or blue.", "Red or blue.")


def test_recorded_speech_counts_as_speech():
    sound = media.Sound.of_wav(media.RECORDING.read_bytes())
    sound.require_speech()
    assert 1 < sound.seconds < 3


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"faults": ["no-start"]}, "the weights do not fit"),
        ({"faults": ["never-ready"], "timeout": 1}, "not ready in 1 s"),
    ],
)
def test_a_server_that_does_not_come_up(serve, options, said):
    report = serve(**options)
    assert (with_outcome(report, "failed"), with_outcome(report, "passed")) == ({"start"}, set())
    assert said in report["serve.start"]["detail"]


def test_another_program_on_the_port_is_not_tested_in_its_place(serve, port):
    with socket.create_server(("127.0.0.1", port)):
        assert "already listens" in serve()["serve.start"]["detail"]


@pytest.mark.parametrize("faults", [["dies"], ["hangs-up-first", "dies"]])
def test_a_crash_is_named(serve, faults):
    assert "SIGSEGV" in serve(faults=faults)["serve.alive"]["detail"]


@pytest.mark.parametrize("stop", [subprocess.Popen.terminate, lambda process: process.stdin.close()])
def test_sigterm_or_the_end_of_stdin_stops_the_server(start, tmp_path, stop):
    with start(faults=["stalls"], KILN_SELFTEST_LEASH="stdin") as process:
        while not (tmp_path / "pids.asked").exists() and process.poll() is None:
            time.sleep(0.05)
        server = (tmp_path / "pids").read_text().split()[0]
        assert b"KILN_SELFTEST_LEASH" not in Path(f"/proc/{server}/environ").read_bytes()
        stop(process)
        assert process.wait(30) == 130


def test_a_keyword_selects_checks(serve):
    report = serve("-k=chat and not image")
    assert {check["id"] for check in report["checks"]} == {"serve.start", "serve.chat", "serve.alive"}


def test_trouble_in_the_log_fails_a_server_that_answers_well(serve):
    report = serve(says="WARNING WON'T CONVERT forward model.py line 3\nGraph break in user code at model.py:9")
    assert (with_outcome(report, "failed"), with_outcome(report, "warned")) == (
        {"log[eager-fallback]"},
        {"log[graph-break]"},
    )


def questions(folder, *sums):
    rows = (json.dumps({"question": f"{total - 1} and 1?", "answer": f"Add them.\n#### {total}"}) for total in sums)
    return f"--eval={write(folder / 'questions.jsonl', chr(10).join(rows))}"


def test_an_evaluation_scores_what_follows_its_examples_and_gates_on_a_floor(serve, tmp_path):
    arguments = ["-k=eval", "--shots=2", questions(tmp_path, 3, 5, 2, 4, 7, 200, 6), "--questions=4"]
    report = serve(*arguments, "--min-accuracy=0.5")
    score = report["environment"]["serve"]["eval"]
    assert (report["status"], score["questions"], score["accuracy"], score["invalid"]) == (0, 4, 0.5, 0.25)
    assert score["tokens_per_second"] == pytest.approx(9 * score["questions_per_second"], rel=0.02)
    assert "below the floor of 0.51" in serve(*arguments, "--min-accuracy=0.51")["serve.eval"]["detail"]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("#### 1,234", 1234),
        ("it is $18.00.", 18),
        ("#### -3 or 4", -3),
        ("take 9-5", 5),
        ("7\n#### none", None),
        ("", None),
    ],
)
def test_the_final_number(text, number):
    assert evaluation.final_number(text) == (number and Decimal(number))


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        ('{"question": "a", "answer": "1"}\n[1]', [], "line 2"),
        ('{"question": "a", "answer": "many"}', [], "holds no number"),
        ('{"question": "a", "answer": "1"}', [], "the first 5 are examples"),
        ("", ["--min-accuracy=80"], "from 0 to 1"),
        ("", ["--offers=speech"], "completes text"),
    ],
)
def test_a_bad_evaluation_is_refused_before_a_server_starts(serve, tmp_path, content, arguments, said):
    report = serve(f"--eval={write(tmp_path / 'bad.jsonl', content)}", *arguments)
    assert (report["status"], (tmp_path / "pids").exists()) == (2, False)
    assert said in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("config", "template", "offered"),
    [
        ({"model_type": "gpt2"}, False, {"completion"}),
        ({"model_type": "llama"}, True, {"completion", "chat"}),
        ({"model_type": "qwen2_vl", "vision_config": {}}, True, {"completion", "chat", "image-chat"}),
        ({"model_type": "whisper"}, False, {"transcription"}),
        ({"model_type": "qwen3_tts"}, True, {"speech"}),
    ],
)
def test_what_a_model_offers(tmp_path, config, template, offered):
    write(tmp_path / "config.json", json.dumps(config))
    write(tmp_path / "tokenizer_config.json", json.dumps({"chat_template": "..."} if template else {}))
    assert kinds.offered_by(tmp_path) == offered
