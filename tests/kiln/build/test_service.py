"""A whole service from one stack file, on a toy torch and a real engine."""

import json
import os
import subprocess
import time

import pytest

from support import registry, shipping, toys
from support.engines import engine_of
from support.fixtures.toy_stack import on_base, write_stack
from support.model_hub import Hub

pytestmark = pytest.mark.xdist_group("service")

SECRET = "hunter2-s3cret"
AWKWARD = "/app/$HOME 'a' \"b\" \\ `c` 语音"
SERVER = """
import http.server, os, subprocess, sys
subprocess.run("sleep 0.1 &", shell=True)  # an orphan
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open(sys.argv[1] + "/model.safetensors", "rb").read())
http.server.HTTPServer((sys.argv[2], int(sys.argv[3])), Handler).serve_forever()
"""
TEST = """
import os, urllib.request
def test_it():
    assert os.getuid() == 10001 and len(urllib.request.urlopen(os.environ["KILN_SERVE_URL"]).read()) == 2_000_000
"""
STACK = """
models.toy = "team/toy"

[image]
repository = "{repository}"
user = "app"
workdir = "/app"
labels = {{ team = {awkward} }}

[files]
"/app" = "app"
{awkward} = "config.yaml"

[serve]
default = true
command = ["python", "server.py", "{{model}}", "{{host}}", "{{port}}"]
port = 8123
tests = ["test_it.py"]

[[steps]]
run = '''
echo "token is $TOKEN"
echo "${{#TOKEN}} $(tail -n +2 /proc/net/route | wc -l)" > offline.txt
'''
secrets = ["TOKEN"]
"""


class Service:
    def __init__(self, lab, folder, parent, base, hub, served):
        self.folder, self.hub, self.registry = folder, hub, served
        self.repository = f"{served.host}/team/embed"
        text = STACK.format(repository=self.repository, awkward=json.dumps(AWKWARD, ensure_ascii=False))
        files = {"app/server.py": SERVER, "app/.env": SECRET, "config.yaml": "a: 1", "test_it.py": TEST}
        self.stack = write_stack(folder, parent, on_base(base) + text, files)
        self.kiln = lab.using(**hub.env(folder / "hf"), TOKEN=f"{SECRET}\n", PATH=shipping.path_with("oras"))
        self.first = self.build()
        self.name = self.first.json["tags"][0]

    def build(self, *flags, **options):
        return self.kiln.json("build", self.stack, "--verbose", *flags, **options).ok()

    def client(self, *words):
        command = [*self.first.json["engine"]["command"], *words]
        return subprocess.check_output(command, env=self.kiln.env, text=True).strip()


@pytest.fixture(scope="module")
def service(lab, toy_parent, slim_base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    with Hub() as hub, registry.serve(folder / "registry") as served:
        hub.commit({"config.json": "{}", "model.safetensors": os.urandom(1_000_000).hex()})
        yield Service(lab, folder, toy_parent, slim_base, hub, served)


def test_plain_docker_run_is_the_deployment(service):
    assert service.first.json["tags"][1] == f"{service.repository}:cpu-{service.stack.stem}-generic"
    with engine_of(service.kiln) as engine:
        api, config = engine.api, engine.whole_config(engine.require_image(service.name))
        assert (config["User"], list(config["ExposedPorts"]), config["Labels"]["team"]) == (
            "app",
            ["8123/tcp"],
            AWKWARD,
        )
        plain = api.create_host_config(read_only=True, network_mode="none")
        container = api.create_container(service.name, host_config=plain)["Id"]

        def inside(*command):
            started = api.exec_create(container, command)
            return api.exec_start(started).decode().strip(), api.exec_inspect(started)["ExitCode"]

        try:
            api.start(container)
            deadline = time.monotonic() + 60
            while inside(*config["Healthcheck"]["Test"][1:])[1]:
                assert time.monotonic() < deadline, api.logs(container)
            assert inside("/opt/kiln/bin/kiln-health", "9", "/")[1] == 1
            assert inside("sh", "-c", "sleep 0.2; id -un; pwd; touch /tmp/x; ! grep -l zombie /proc/*/status") == (
                "app\n/app",
                0,
            )
            api.stop(container, timeout=30)
            assert api.wait(container)["StatusCode"] == 128 + 15  # by SIGTERM, not by the SIGKILL that follows it
        finally:
            engine.remove_container(container)


def test_files_and_steps_arrive_as_written_and_no_secret_does(service):
    script = 'cat "$0" offline.txt; ls -A /models/toy; ls -A | grep -c env'
    run = service.kiln("run", service.name, "--", "sh", "-c", script, AWKWARD)
    assert run.stdout == f"a: 1{len(SECRET) + 1} 0\nconfig.json\nmodel.safetensors\n0\n"
    said = [service.first.stderr, *(log.read_text() for log in service.kiln.home.glob(f"logs/*{service.stack.stem}*"))]
    assert all("token is ***" in text and SECRET not in text for text in said)
    with engine_of(service.kiln) as engine:
        recorded = repr(engine.api.history(service.name)) + repr(engine.require_image(service.name).config)
    assert SECRET not in recorded and Hub.TOKEN not in recorded


def test_a_missing_secret_is_asked_for(service):
    run = service.kiln.json("build", service.stack, "--no-cache", "--offline", env={"TOKEN": None})
    assert (run.status, run.rules) == (2, ["step.secret"])


def test_an_edit_leaves_the_model_alone_even_offline(service):
    toys.write(service.folder / "app/server.py", f"{SERVER}# edited")
    downloads = list(service.hub.downloads)
    edited = service.build("--offline", "--locked").json["tags"][0]
    difference = service.kiln.json("diff", service.name, edited).ok().json
    assert 0 < difference["pull_bytes"] < 1_000_000
    assert [change["name"] for change in difference["changes"]["files"]] == ["/app", "/app/server.py"]
    assert service.hub.downloads == downloads


@pytest.mark.extended
def test_its_repository_works_through_a_registry_and_a_bundle(service, node, tmp_path):
    pushed = service.kiln.json("push", service.name).ok().json
    assert pushed["tags"] == service.first.json["tags"]
    evidence = {
        name: json.loads(data[0])
        for name, data in shipping.attached(service.registry, service.name).items()
        if "json" in name
    }
    assert f"pkg:huggingface/team/toy@{service.hub.head}" in [
        each.get("purl") for each in evidence["sbom.cdx.json"]["components"]
    ]
    inputs = evidence["provenance.json"]["predicate"]["buildDefinition"]["resolvedDependencies"]
    assert "/models/toy/model.safetensors" in [each["name"] for each in inputs]

    node = node.using(PATH=service.kiln.env["PATH"])
    assert node.json("pull", service.stack).ok().json["tags"] == pushed["tags"]
    assert node("run", pushed["tags"][1], "--", "id", "-un").ok().stdout == "app\n"
    assert service.kiln.json("promote", service.name).ok().json["tags"] == pushed["tags"]
    moved = service.kiln.json("push", service.name, "--registry", f"{service.registry.host}/mirror").ok().json
    assert moved["tags"][1] == pushed["tags"][1].replace("/team/", "/mirror/")


@pytest.mark.extended
def test_only_a_step_that_asks_for_the_network_has_one(lab, toy_stack):
    count = "tail -n +2 /proc/net/route | wc -l >> /routes"
    steps = "".join(f'[[steps]]\nrun = "{count} # {n}"\nnetwork = {json.dumps(n == 1)}\n' for n in range(3))
    stack = toy_stack(f'serve.command = ["unused"]\n{steps}')
    built = lab.json("build", stack).ok().json
    assert [finding["rule"] for finding in built["findings"]] == ["serve.not-started", "step.unlocked"]
    routes = lab("run", built["image"], "--", "cat", "/routes").ok().stdout.split()
    assert [count != "0" for count in routes] == [False, True, False]
    assert lab.json("export", "bake", stack).rules == ["usage"]
    assert lab.json("build", stack, "--no-cache", "--offline").rules == ["offline"]


def test_a_step_that_replaces_a_pin_gets_no_tag(lab, toy_stack):
    run = lab.json("build", toy_stack('steps = [{ run = "pip uninstall --yes torch" }]'))
    assert (run.status, run.json["tags"]) == (1, [])
    assert "image.pins" in run.rules


def test_the_self_test_has_started_the_server(service):
    outcomes = {check["id"]: check["outcome"] for check in service.first.json["report"]["checks"]}
    assert [outcomes[f"serve.{name}"] for name in ("start", "user.test_it.py::test_it", "stop")] == ["passed"] * 3
    assert service.kiln.json("test", service.name, "--tier=serve").ok().json["verdict"] == "partial"


def test_a_server_that_cannot_start_as_it_is_deployed_gets_no_tag(lab, toy_stack, slim_base):
    text = f"""{on_base(slim_base)}files."/server.py" = "server.py"
requirements = ["torch==2.8.0"]
overrides = ["torch"]
[serve]
default = true
command = ["python", "/server.py", "", "{{host}}", "{{port}}"]
"""
    server = "open('/model.safetensors', 'w').close()" + SERVER
    stack = toy_stack(text, {"server.py": server})
    run = lab.json("build", stack)
    assert (run.status, run.json["verdict"], run.json["tags"]) == (1, "failed", [])
    assert "read_only = false" in run.stdout and 'pins.torch = "2.8.0+cpu"' in run.stderr
    stack.write_text(f"{stack.read_text()}read_only = false\n")
    run = lab.json("build", stack).ok()
    assert run.json["verdict"] == "verified" and "stack.moved" not in run.stderr
