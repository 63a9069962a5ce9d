"""The cpu/transformers image with real models from the hub."""

import json
import signal
import socket
import time

import pytest
import requests

from support.runner import CACHE
from support.toys import write

pytestmark = pytest.mark.heavy

CHAT, SPEECH = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"


@pytest.fixture(scope="module")
def runner(lab):
    return lab.using(HF_HOME=CACHE / "huggingface")


@pytest.fixture(scope="module")
def image(runner):
    built = runner.json("build", "cpu/transformers").ok().json
    assert built["verdict"] == "verified"
    return built["tags"][0]


def outcomes(run):
    return {check["id"].removeprefix("serve."): check["outcome"] for check in run.json["checks"]}


def test_a_chat_model_answers_and_is_scored(runner, image, tmp_path):
    pairs = [(2, 3), (4, 1), (5, 2), (3, 3), (1, 6), (2, 2), (7, 1), (4, 5), (6, 3)]
    rows = [
        {
            "question": f"Ann has {a} pears and buys {b} more. How many has she?",
            "answer": f"{a} + {b} = {a + b}\n#### {a + b}",
        }
        for a, b in pairs
    ]
    questions = write(tmp_path / "sums.jsonl", "\n".join(map(json.dumps, rows)))
    run = runner.json("test", image, "--tier", "serve", "--model", CHAT, "--eval", questions, "--min-accuracy", "0.25")
    print(run.stderr)
    assert {outcomes(run.ok())[name] for name in ("completion", "chat", "stream", "eval")} == {"passed"}
    assert outcomes(run)["transcription"] == "skipped"
    assert run.json["environment"]["serve"]["eval"]["questions"] == 4


def test_a_speech_model_transcribes(runner, image):
    run = runner.json("test", image, "--tier", "serve", "--model", SPEECH)
    print(run.stderr)
    assert (outcomes(run.ok())["transcription"], outcomes(run)["chat"]) == ("passed", "skipped")


def test_kiln_run_serves_a_chat_request(runner, image):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    http = requests.Session()
    http.trust_env = False
    request = {
        "model": CHAT,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "temperature": 0,
    }
    with runner.popen("run", image, "--model", CHAT, "-p", f"127.0.0.1:{port}:8000") as server:
        try:
            while server.poll() is None:
                try:
                    answer = http.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=request, timeout=300)
                    break
                except requests.ConnectionError:
                    time.sleep(0.5)
            assert server.poll() is None, server.stderr.read()
            assert "Paris" in answer.json()["choices"][0]["message"]["content"]
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate(timeout=60)
