"""The server that an image starts itself, here a loopback mock."""

import json
import socket
import sys

import pytest

from support.runner import CHECKOUT

pytestmark = pytest.mark.slow

MOCK = CHECKOUT / "tests/support/model_server.py"
SERVER = """
import http.server, os, signal, sys
{prelude}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204 if self.path == "/health" else 200)
        self.end_headers()
        self.wfile.write(b"" if self.path == "/health" else b"42")
        if self.path == "/die":
            os._exit(3)
http.server.HTTPServer(("{host}", int(sys.argv[1])), Handler).serve_forever()
"""
ASKS = """
import os
from urllib.request import urlopen
def test_answer():
    assert urlopen(os.environ["KILN_SERVE_URL"] + "{path}").read() == b"{answer}"
"""
ANSWER = "serve.user.test_it.py::test_answer"


@pytest.fixture
def service(image):
    def service(*, prelude="", host="0.0.0.0", path="/", answer="42", model=None, program=None, **serve):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        program = program or image.write("server.py", SERVER.format(prelude=prelude, host=host))
        image.stack |= {
            "serve": {"default": True, "port": port, **serve},
            "starts": [sys.executable, "-S", str(program), str(port)],
        }
        if model:
            config = image.write("model/config.json", json.dumps({"architectures": [model]}))
            image.stack["models"] = {"it": str(config.parent)}
        image.write("serve-tests/0-test_it.py", ASKS.format(path=path, answer=answer))
        return image

    return service


def outcomes(result):
    return {check["id"]: check["outcome"] for check in result.checks if ".log[" not in check["id"]}


def test_a_whole_run_starts_it_and_a_lesser_one_does_not(service):
    image = service()
    expected = ("serve.start", ANSWER, "serve.alive", "serve.listens", "serve.stop")
    assert outcomes(image.run("--json", "-k", "serve")) == dict.fromkeys(expected, "passed")
    assert not any(name.startswith("serve") for name in outcomes(image.test("image", "serve or pins")))
    assert outcomes(image.test("serve", "test_answer"))[ANSWER] == "passed"


def test_a_server_that_dies_at_once_fails_with_its_last_words(service):
    result = service(prelude="open('/app/config.yaml')").test("serve")
    assert result.report["verdict"] == "failed" and "/app/config.yaml" in result.detail("serve.start", "failed")
    assert result.detail("serve.user.test_it.py", "not-run") == "serve.start failed"


def test_a_wrong_answer_fails(service):
    result = service(answer="43").test("serve")
    assert result.report["verdict"] == "failed" and "b'42' == b'43'" in result.detail(ANSWER, "failed")


def test_a_server_that_dies_under_a_test_fails(service):
    result = service(path="/die").test("serve")
    assert "status 3" in result.detail("serve.alive", "failed") and result["serve.stop"]["outcome"] == "not-run"


def test_an_entry_with_no_test_is_no_pass(service):
    image = service()
    image.write("serve-tests/0-test_it.py", "")
    assert "No tests ran" in image.test("serve").detail("serve.user.test_it.py", "failed")


def test_loopback_and_deafness_to_sigterm_are_warned_of(service):
    result = service(host="127.0.0.1", prelude="signal.signal(signal.SIGTERM, signal.SIG_IGN)").test("serve")
    assert "loopback only" in result.detail("serve.listens", "warned")
    assert "after SIGTERM" in result.detail("serve.stop", "warned")


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [
        ({"model": "BertModel"}, None),
        ({"model": "LlamaForCausalLM"}, "skipped"),
        ({"model": "LlamaForCausalLM", "offers": []}, None),
        ({"model": "LlamaForCausalLM", "program": MOCK}, "passed"),
        ({"offers": ["completion"]}, "failed"),
    ],
)
def test_openai_questions_are_asked_only_where_they_apply(service, keys, outcome):
    image = service(**keys)
    image.env |= {"PIDS": str(image.folder / "pids"), "SAYS": ""}
    assert outcomes(image.run("--json", "-k", "serve.completion or serve.start")).get("serve.completion") == outcome


@pytest.mark.parametrize(("needs_card", "outcome"), [(True, "not-run"), (False, "passed")])
def test_with_no_card_it_is_started_only_if_it_needs_none(service, needs_card, outcome):
    image = service(needs_card=needs_card)
    image.install("torch", "2", {"torch.py": "class cuda: is_available = bool; device_count = int"})
    image.selftest["device"] = "cuda"
    assert set(outcomes(image.test("serve")).values()) == {outcome}
