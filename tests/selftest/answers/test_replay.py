"""Recording and replaying, against one real torch model in a forked worker."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

import msgspec
import pytest

from kiln.answers import requests as requests_file
from kiln_selftest.answers import record
from kiln_selftest.answers.examiner import Examiner, Subject
from kiln_selftest.answers.processes import Processes
from kiln_selftest.answers.reference import Origin
from kiln_selftest.answers.requests import NoReply, Request, Sender
from support import toys
from support.runner import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("answers")]

OWL = {"name": "owl", "path": "/v1/embeddings", "json": {"input": "Owls hunt."}}
RIVER = {"name": "river", "path": "/v1/embeddings", "json": {"input": "长江"}}
LABEL = {"name": "label", "path": "/label", "json": {"input": "Owls hunt."}}
ENV = {"KEY": "from-the-environment"}


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    send = Sender("127.0.0.1", port, ENV, seconds=120)
    command = [sys.executable, CHECKOUT / "tests/support/torch_server.py", str(port)]
    with closing(Processes()) as processes:
        env = processes.environment({**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""})
        with subprocess.Popen(command, env=env, start_new_session=True) as process:
            while process.poll() is None:
                with suppress(NoReply):
                    send(Request("", "GET", "/health", ""))
                    break
                time.sleep(0.1)
            yield Subject(send, processes, str, (), CHECKOUT / "README.md")
            os.killpg(process.pid, signal.SIGKILL)


class Service:
    def __init__(self, subject, folder):
        self.subject, self.folder = subject, folder
        self.lines, self.ignore, self.packages = [OWL, RIVER], [], {"torch": "1"}
        self.tolerance = None

    def examiner(self, code):
        self.subject.send(Request("", "POST", "/plant", "", body=json.dumps({"code": code}).encode()))
        path = toys.write(self.folder / "requests.jsonl", "\n".join(map(json.dumps, self.lines)))
        requests = requests_file.read(path) if self.lines else []
        plan = {"ignore": self.ignore, "tolerance": self.tolerance, "requests": requests}
        (self.folder / "plan.json").write_bytes(msgspec.json.encode(plan))
        return Examiner(self.folder, Origin("cpu", {}, self.packages))

    def record(self, code=""):
        checks, self.reference = self.examiner(code).record(self.subject)
        if self.reference:
            (self.folder / "reference").write_text(self.reference)
        return {check.id.removeprefix("serve.answers").strip("[]"): check.detail for check in checks}

    def failures(self, code=""):
        checks = list(self.examiner(code).replay(self.subject, lambda _: True))
        assert checks
        return [check.detail for check in checks if check.outcome != "passed"]


@pytest.fixture
def service(server, tmp_path, monkeypatch):
    monkeypatch.setattr(record, "_CLOCK_SECONDS", 0)
    return Service(server, tmp_path)


@pytest.mark.parametrize("code", ["", "model.half()", "model.bfloat16()"])
def test_a_harmless_change_passes(service, code):
    assert service.record() == {"owl": "new", "river": "new"}
    assert service.failures(code) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "model.layers[1][0].bias.data += 1",
            "differs is layers.1.0 (Linear): its input agrees, and its output is off",
        ),
        ("model.bfloat16().layers[1][0].bias.data += 1", "differs is layers.1.0 (Linear)"),
        ("del model.layers[2]", "differs is layers.2 (Sequential): it is no longer called"),
        ("it.tokenize = lambda text: text.lower().encode()", "the model's inputs: input_ids starts [111,"),
        ("model.head.bias.data[0] = torch.nan", "head (Linear): its input agrees, and its output holds a NaN"),
        ("model.train()", "It was sent twice, and got two answers"),
        ("it.tokenize = lambda text: b'one'", "It got the same answer as river"),
        ("run = it.run; it.run = lambda text: run(text) * 2", "look at the code after the model"),
        ("it.run = lambda text: torch.ones(24) * len(text)", "unknown: no torch module was seen to run"),
        ("it.status = 500", "its status is 500, not 200"),
    ],
)
def test_a_fault_is_refused_and_placed(service, code, expected):
    service.record()
    service.packages = {"torch": "2"}
    detail = service.failures(code)[0]
    assert expected in detail and "The answer to owl" in detail and "torch 1 -> 2" in detail


def test_a_small_move_fails_only_if_it_jumps_in_a_float32_module_and_no_tolerance_is_set(service):
    service.record()
    small = "model.head.weight.data *= 1.015; model.head.bias.data *= 1.015"
    detail = service.failures(small)[0]
    assert "(limit 0.003)" in detail and "differs is head (Linear)" in detail
    assert service.failures(f"{small}; model.half()") == []
    assert service.failures("run = it.run; it.run = lambda text: run(text) * 1.015") == []
    service.tolerance = 0.03
    assert service.failures(small) == []


def test_a_request_with_no_name_is_quoted_when_it_fails(service):
    service.lines = [OWL, {"path": RIVER["path"], "json": RIVER["json"]}]
    service.record()
    named, unnamed = sorted(service.failures("it.status = 500"))
    assert 'It was asked: {"input": "长江"}' in unnamed and "It was asked" not in named


def test_a_label_may_change_only_at_a_near_tie_of_the_logits(service):
    lead = "model.head.weight.data *= 0; model.head.bias.data[:2] = torch.tensor([5, {}])"
    service.lines = [LABEL]
    service.record(lead.format(4.99))
    assert service.failures(lead.format(5.01)) == []
    assert "head (Linear)" in service.failures(lead.format(9))[0]


def test_a_near_tie_does_not_excuse_a_text_that_came_from_other_tokens(service):
    lead = "model.head.weight.data *= 0; model.head.bias.data[:2] = torch.tensor([5, {}]); "
    spaced = "it.tokenize = lambda text: f' {text}'.encode()"
    service.lines = [LABEL | {"path": "/next-token"}]
    service.record(lead.format(4.9))
    assert service.failures(lead.format(4.9) + spaced) == []
    assert "differs is the model's inputs" in service.failures(lead.format(5.1) + spaced)[0]
    assert service.failures(lead.format(5.1) + "model.half()") == []


def test_probabilities_may_move_a_little_further_in_half_precision_if_every_module_agrees(service):
    large = "model.head.weight.data *= 0; model.head.bias.data[:] = 40; model.head.bias.data[0] = 40.12; it.gain = 2; "
    service.lines = [LABEL | {"path": "/odds"}]
    service.record(large)
    assert service.failures(large + "model.bfloat16()") == []
    assert "after the model" in service.failures(large + "it.gain = 0")[0]
    assert "layers.1.0" in service.failures(large + "model.bfloat16().layers[1][0].bias.data += 1")[0]


def test_hooks_are_gone_when_the_judged_answers_are_given(service):
    service.record("it.extra = lambda: {'call': torch.nn.Module.__call__.__name__}")
    assert '"call": "_wrapped_call_impl"' in service.reference


def test_recording_again_changes_no_byte_and_says_what_did_change(service):
    service.record()
    first = service.reference
    assert service.record("model.double()")["owl"] == "unchanged" and service.reference == first
    service.lines = [OWL, LABEL]
    said = service.record("model.head.bias.data += 1")
    assert "head (Linear)" in said["owl"] and (said["label"], said["river"]) == ("new", "removed")


def test_a_field_that_varies_is_named_with_the_line_to_add(service):
    varies = "it.extra = lambda: {'meta': {'id': time.time_ns()}}"
    assert 'ignore = ["id"]' in service.record(varies)["owl"] and service.reference is None
    service.ignore = ["id"]
    service.record(varies)
    assert service.failures(varies) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("model.train()", "got two answers"),
        ("it.tokenize = lambda text: b'one'", "owl and river got the same answer"),
        ("model.head.bias.data[0] = torch.nan", "holds a NaN"),
        ("it.status = 500", "got status 500"),
        ("it.status = 401", "No request succeeded"),
        ("it.extra = lambda: {'big': 'no ' * 2**19}", "too large to keep"),
        ("it.extra = lambda: {'big': 'no ' * 2**23}", "over the limit of 16 MiB"),
    ],
)
def test_an_unsound_server_is_not_recorded(service, code, expected):
    assert expected in service.record(code)["owl"] and service.reference is None


def test_a_server_that_hangs_is_waited_for_once():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        send = Sender(*silent.getsockname(), seconds=0.05)
        for expected in ("no whole reply came in 0.05 s", "it was not sent"):
            with pytest.raises(NoReply, match=expected):
                send(Request("", "GET", "/", ""))


def test_one_input_in_two_forms_may_get_one_answer(service):
    service.lines = [OWL, OWL | {"name": "again", "json": {"input": ["Owls hunt."], "user": "me"}}]
    assert service.record() == {"owl": "new", "again": "new"} and service.failures() == []


def test_a_changed_or_new_request_fails(service):
    service.record()
    service.lines = [OWL | {"json": {"input": "Hawks hunt."}}, RIVER, LABEL]
    changed, new = service.failures()
    assert "owl has changed since it was recorded" in changed and "label is not in the reference" in new


def test_a_missing_or_damaged_reference_fails(service):
    assert "has no reference" in service.failures()[0]
    service.record()
    document = json.loads(service.reference)
    document["sketches"]["owl"] = document["sketches"]["owl"][:100]
    (service.folder / "reference").write_text(json.dumps(document))
    assert "is damaged" in service.failures()[0]


@pytest.mark.parametrize("token", ["written-in-the-file", "${KEY}"])
def test_a_credential_is_sent_and_does_not_reach_the_reference(service, token):
    service.lines = [{"path": "/whoami", "headers": {"Authorization": f"Bearer {token}"}}]
    service.record()
    assert '"you": "Bearer ***"' in service.reference and service.failures() == []
    assert token not in service.reference and ENV["KEY"] not in service.reference


def test_an_openai_style_server_needs_no_requests(service):
    service.lines = []
    assert list(service.record()) == [
        f"embeddings-{each}" for each in ("short", "one-more", "long", "chinese", "batch")
    ]
    assert service.failures() == [] and len(service.failures("del model.layers[2]")) == 5
    assert "answers no OpenAI-style request" in service.record("it.status = 404")[""]
