"""[answers] from the stack file to the tag."""

import json

import pytest

from kiln.answers import files
from kiln.stack import user_files
from kiln.stack.load import load

STACK = """
files."/app" = "."
image = { user = "app", workdir = "/app" }
[serve]
default = true
command = ["python", "server.py"]
test_secrets = ["API_KEY"]
[answers]
requests = "requests.jsonl"
"""
SERVER = """
import http.server, json, os
KEY = os.environ["API_KEY"]
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.path == "/health" or self.headers["Authorization"] == "Bearer " + KEY
        self.send_response(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"vector": [SCALE * at for at in range(20)], "key": KEY}).encode())
http.server.HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""
KEY = "sesame-4711"
REQUEST = json.dumps({"name": "one", "path": "/embed", "headers": {"Authorization": f"Bearer {KEY}"}})


def server(scale):
    return f"SCALE = {scale}{SERVER}"


@pytest.fixture
def stack(toy_stack):
    return toy_stack(STACK, {"server.py": server(1.0), "requests.jsonl": REQUEST})


def errors(result):
    return {each["rule"]: each["message"] for each in result.json["findings"] if each["severity"] == "error"}


def test_what_is_refused_before_any_engine_is_asked(kiln, stack, toy_stack):
    kiln, reference = kiln.using(API_KEY=KEY), stack.with_suffix(".answers")
    assert "answers.unrecorded" in errors(kiln.json("build", stack, "--locked")) and not reference.exists()
    assert "answers.missing" in errors(kiln.json("record", toy_stack()))
    assert "no server to ask" in errors(kiln.json("check", toy_stack("[answers]")))["stack.value"]
    for damage in ("", "<<<<<<< HEAD\n", "[]", '{"format": 1, "answers": {"one": 1}}'):
        reference.write_text(damage)
        assert "answers.damaged" in errors(kiln.json("build", stack)) and reference.read_text() == damage
    stack.with_name("requests.jsonl").write_text("{")
    for verb in ("check", "record"):
        assert "line 1" in errors(kiln.json(verb, stack))["answers.request"] and reference.read_text() == damage


def test_a_secret_in_a_header_stays_out_of_the_image_if_the_stack_names_it(kiln, stack, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    assert files.read_requests(load(str(stack)))[0].headers == {"Authorization": "Bearer ${API_KEY}"}
    assert "answers.credential" not in kiln.using(API_KEY=KEY)("check", stack).ok().stderr
    assert "answers.credential" in kiln.using(API_KEY="another")("check", stack).ok().stderr


def test_a_folder_in_files_leaves_the_reference_out(stack):
    stack.with_suffix(".answers").write_text("{}")
    assert {"server.py", f"{stack.stem}.answers"} & user_files.of_entry(load(str(stack)), "/app").keys() == {
        "server.py"
    }


@pytest.mark.extended
def test_the_first_build_records_and_only_record_replaces(lab, stack):
    lab, reference = lab.using(API_KEY=KEY), stack.with_suffix(".answers")
    stack.with_name("requests.jsonl").write_text(f'{REQUEST}\n{{"name": "no-key", "path": "/gone"}}')
    built = lab.json("build", stack).ok().json
    first = reference.read_text()
    assert built["verdict"] == "verified" and json.loads(first)["answers"]["one"]["status"] == 200 and KEY not in first
    assert lab.json("build", stack, "--locked").ok().json["image"] == built["image"]
    assert "-it --publish=127.0.0.1:8000:8000 " in lab("build", stack).ok().stdout
    (replayed,) = (each for each in built["report"]["checks"] if each["id"].startswith("serve.answers[one"))
    assert (replayed["id"], replayed["detail"]) == ("serve.answers[one]", "as recorded")

    stack.with_name("server.py").write_text(server(1.1))
    wrong = lab.json("build", stack)
    assert "relative error 0.1 (limit 0.03)" in errors(wrong)["serve.answers[one]"]
    assert f"{stack.name}`" in json.dumps(wrong.json["findings"]) and "record STACK" not in wrong.stderr
    assert "/gone HTTP" not in wrong.stderr  # the server's line for the request that is meant to be turned down
    assert (wrong.status, wrong.json["tags"], reference.read_text()) == (1, [], first)

    sound = stack.read_text()
    stack.write_text(f'selftest.programs = ["not-there"]\n{sound}')
    assert lab.json("record", stack).json["reference"] is None and reference.read_text() == first
    stack.write_text(sound)
    recorded = lab.json("record", stack).ok().json
    assert "relative error 0.1" in recorded["changes"]["serve.answers[one]"] and recorded["verdict"] == "verified"
    assert json.loads(reference.read_text())["answers"]["one"]["reply"]["vector"][1] == 1.1
