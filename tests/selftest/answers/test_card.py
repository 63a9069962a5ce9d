"""serve.card and serve.answers in a whole self-test. The card is a stand-in that only counts allocations."""

import json
import socket

import pytest

from support.toy_image import TOY_TORCH

pytestmark = pytest.mark.slow

# As torch_musa/core/memory.py has it.
PLUGIN = """
import sys, torch, types
torch.musa, torch.Tensor = sys.modules[__name__], type("Tensor", (), {})
made, held = [0, 0], [0, 0]
is_available, is_initialized, device_count = lambda: True, lambda: any(made), lambda: 2
get_device_name = lambda index=0: "MTT S5000"
get_device_properties = lambda index=0: types.SimpleNamespace(name="MTT S5000")
def memory_stats(device):
    return {"allocation.all.allocated": made[device], "allocated_bytes.all.current": held[device]}
"""
SERVER = """
import http.server, os, sys
server = http.server.HTTPServer(("0.0.0.0", int(sys.argv[1])), None)
if os.fork():
    sys.exit(os.wait()[1])
import torch_musa as card
{at_start}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        {for_each}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"42")
server.RequestHandlerClass = Handler
server.serve_forever()
"""
PLAN = {
    "ignore": [],
    "tolerance": None,
    "requests": [{"name": "it", "method": "GET", "path": "/answer", "fingerprint": "0", "body": None}],
}


@pytest.fixture(scope="module")
def musa(make_image):
    image = make_image()
    image.install("torch", "2.11.0", TOY_TORCH)
    image.install("torch-musa", "2.11.0", {"torch_musa.py": PLUGIN, "onnxruntime.py": ""})
    image.selftest = {"device": "musa", "plugin": "torch_musa", "chip": {"name": "s5000", "card": "S5000"}}
    image.write("answers/plan.json", json.dumps(PLAN))

    def run(at_start="", for_each="", keyword="serve.answers or serve.card", *flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        program = image.write("server.py", SERVER.format(at_start=at_start, for_each=for_each))
        image.stack |= {
            "serve": {"default": True, "port": port},
            "starts": [str(image.python), str(program), str(port)],
        }
        return image.test("serve", keyword, *flags)

    image.write("answers/reference", run("", "", "serve.answers", "--record").report["reference"])
    return run


@pytest.mark.parametrize(
    ("at_start", "for_each", "outcome", "expected"),
    [
        ("", "card.made[1] += 1", "passed", "allocations on the musa device"),
        ("", "", "failed", "answered without using the card"),
        ("card.made[0] += 1", "", "failed", "allocated nothing"),
        ("card.made[0] = card.held[0] = 9", "", "warned", "its tensors are there"),
        ("import onnxruntime", "", "warned", "has loaded onnxruntime"),
        ("card.made[0] = 1; card.memory_stats = lambda device: dict()", "", "warned", "does not count"),
    ],
)
def test_a_server_must_use_its_card_where_that_can_be_known(musa, at_start, for_each, outcome, expected):
    result = musa(at_start, for_each)
    assert expected in result.detail("serve.card", outcome)
    assert result.detail("serve.answers[it]", "passed") == "as recorded"


def test_it_is_unknown_for_a_server_that_was_asked_nothing(musa):
    assert "it was sent no request" in musa("", "", "serve.card").detail("serve.card", "warned")
