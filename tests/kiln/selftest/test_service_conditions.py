"""The self-test meets a server as its Deployment will, with the configuration that the stack gives it."""

import json
import shlex
import shutil
import subprocess
from functools import partial
from xml.etree import ElementTree

import pytest
import yaml

from kiln.formats.reports import Report
from kiln.selftest import configuration, server_log
from kiln.stack.service import Serve
from kiln.util import progress
from kiln.util.errors import Refused
from support.fixtures.toy_stack import on_base, write_stack
from support.toys import write

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("service-conditions")]

SECRET = "licence-7f3a9c41"
SERVER = """
import http.server, os, socket, sys
print("first words", os.environ["API_KEY"], os.environ["LICENCE_KEY"], flush=True)
socket.gethostbyname(socket.gethostname())
if "DESCRIBE" in os.environ:
    status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
    is_read_only = bool(os.statvfs("/").f_flag & os.ST_RDONLY)
    threads = os.popen("echo $OMP_NUM_THREADS").read().strip()
    print("world:", os.getuid(), status["NoNewPrivs"], int(status["CapBnd"], 16), is_read_only, threads, end=" ")
    print(os.path.exists("/tmp/model"), os.access("/tmp", os.W_OK), os.environ["DESCRIBE"], flush=True)
    sys.exit()
if "NEEDS" in os.environ:
    open(os.environ["NEEDS"])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(open("/proc/self/status", "rb").read())
http.server.ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""
TEST = """
import os, urllib.request
def test_variables():
    assert (os.environ["API_KEY"], os.environ["LICENCE_KEY"][:8]) == ("not-a-secret", "licence-")
def test_confinement():
    status = urllib.request.urlopen(os.environ["KILN_SERVE_URL"]).read().decode()
    assert "NoNewPrivs:\\t1" in status and "CapBnd:\\t0000000000000000" in status
"""
STACK = """
files."/server.py" = "server.py"
image.user = "app"
env.KILN_COMPAT = "off,+cpu_limit"
env.MODE = "production"
env.MODEL_CACHE = "/tmp/model"
steps = [{ run = "echo weights > /tmp/model" }]

[serve]
default = true
command = ["python", "/server.py", "{host}", "{port}"]
port = 80
cpus = 0.9
memory = "512Mi"
tests = ["test_it.py"]
test_env = { API_KEY = "not-a-secret", MODE = "test" }
test_secrets = ["LICENCE_KEY"]
"""


@pytest.fixture(scope="module")
def junit_file(tmp_path_factory):
    return tmp_path_factory.mktemp("junit") / "build.xml"


@pytest.fixture(scope="module")
def built(lab, junit_file, toy_parent, slim_base, tmp_path_factory):
    files = {"server.py": SERVER, "test_it.py": TEST}
    stack = write_stack(tmp_path_factory.mktemp("keyed"), toy_parent, on_base(slim_base) + STACK, files)
    return lab.json("build", stack, "--verbose", "--junit", junit_file, env={"LICENCE_KEY": SECRET}).ok()


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(progress, "_secrets", set())


def test_a_server_that_needs_keys_and_its_host_name_is_verified(built):
    report = built.json["report"]
    passed = {check["id"] for check in report["checks"] if check["outcome"] == "passed"}
    assert {f"serve.user.test_it.py::test_{name}" for name in ("variables", "confinement")} <= passed
    assert report["verdict"] == "verified"
    assert (report["test_env"], report["test_secrets"]) == (["API_KEY", "MODE"], ["LICENCE_KEY"])


def test_neither_variable_is_in_the_images_environment(lab, built):
    run = lab("run", built.json["image"], "--", "sh", "-c", 'echo "$MODE,$API_KEY,$LICENCE_KEY"')
    assert run.ok().stdout == "production,,\n"


def test_a_secret_is_in_no_output_report_or_log(lab, built):
    stored = [path.read_text() for path in lab.home.glob(f"reports/{built.json['report']['image'][7:]}*")]
    assert any("first words not-a-secret ***" in text for text in stored)
    assert not any(SECRET in text for text in (built.stdout, built.stderr, *stored))


def test_a_missing_secret_stops_before_the_build(kiln, toy_stack):
    run = kiln.json("build", toy_stack('serve.test_secrets = ["LICENCE_KEY"]'))
    assert (run.status, run.rules) == (2, ["serve.secret"])


@pytest.mark.parametrize("words", [["test"], ["promote", "--retest"]])
def test_a_missing_secret_stops_a_later_self_test(lab, built, words):
    run = lab.json(*words, built.json["tags"][0])
    assert (run.status, run.rules) == (2, ["serve.secret"])


def test_what_the_image_has_in_tmp_is_hidden_from_its_server(lab, built):
    variables = ["-e", "NEEDS=/tmp/model", "-e", f"LICENCE_KEY={SECRET}"]
    run = lab.json("test", built.json["image"], "--tier=serve", *variables)
    assert "serve.start" in run.rules
    assert [each["rule"] for each in run.json["remarks"]] == ["serve.tmp-hidden"]
    assert "first words not-a-secret ***" in run.stdout


def test_so_is_it_from_a_route_that_nothing_asked(lab, built):
    run = lab.json("test", built.json["image"], "--tier=serve", "-k", "serve.requests", env={"LICENCE_KEY": SECRET})
    assert [each["rule"] for each in run.ok().json["remarks"]] == ["serve.tmp-hidden"]
    assert not built.json["report"]["remarks"]


WORLD = "world: 10001 1 0 True 1 False True a $b"


@pytest.fixture
def keys(tmp_path):
    return write(tmp_path / ".env", f"API_KEY=k\nLICENCE_KEY='{SECRET}'\n")


def test_the_self_test_kiln_run_and_its_dry_run_give_the_server_one_world(lab, built, keys):
    flags = [built.json["image"], "--env-file", keys, "-e", "DESCRIBE=a $b"]
    assert WORLD in lab("test", *flags, "--tier=serve").stderr
    assert WORLD in lab("run", *flags, "--network=none").ok().stdout
    line = lab("run", *flags, "--network=none", "--dry-run").ok().stdout
    assert SECRET not in line
    if shutil.which(shlex.split(line)[0]):
        script = f"set -a; . {keys}; {line}"
        assert WORLD in subprocess.check_output(script, shell=True, env=lab.env, text=True, input="")


def test_so_does_compose(daemon, built, keys, docker_compose, tmp_path):
    file, flags = (
        tmp_path / "compose.yaml",
        ["--env-file", keys, "-e", "DESCRIBE=a $b", "-e", "MODE", "-v", "data:/data"],
    )
    assert not daemon.json("export", "compose", built.json["image"], *flags, "-o", file).ok().json["findings"]
    assert SECRET not in file.read_text()
    document = yaml.safe_load(file.read_text())
    name, service = next(iter(document["services"].items()))
    service |= {"network_mode": "none", "hostname": "localhost"}  # the lab's daemon has no bridge
    file.write_text(yaml.safe_dump(document))
    runner = daemon.using(MODE="live", LICENCE_KEY=SECRET)
    try:
        assert WORLD in (done := docker_compose(runner, file, "run", "--rm", name)).stdout, done.stderr
        done = docker_compose(runner, file, "run", "--rm", "selftest-cpu", "--tier=serve")
        assert done.returncode == 0, done.stdout + done.stderr
    finally:
        docker_compose(runner, file, "down", "--volumes")


def test_the_users_own_thread_count_wins_over_the_limit(lab, built):
    script = "import os; os.environ.setdefault('OMP_NUM_THREADS', '3'); os.system('echo $OMP_NUM_THREADS')"
    run = partial(lab, "run", built.json["image"])
    assert run("--", "python", "-c", script).ok().stdout == "3\n"
    assert run("-e", "OMP_NUM_THREADS=5", "--", "python", "-c", script).ok().stdout == "5\n"


def test_a_build_writes_junit_however_it_ends(built, junit_file, kiln, toy_stack, tmp_path):
    cases = [case.get("name") for case in ElementTree.parse(junit_file).iter("testcase")]
    assert cases == [check["id"] for check in built.json["report"]["checks"]]
    stale = shutil.copy(junit_file, tmp_path / "junit.xml")
    kiln("build", toy_stack('serve.test_secrets = ["LICENCE_KEY"]'), "--junit", stale)
    assert ["LICENCE_KEY" in each.text for each in ElementTree.parse(stale).iter("failure")] == [True]


def test_a_secret_that_is_a_word_of_the_report_leaves_its_shape(monkeypatch):
    monkeypatch.setenv("WORD", "failed")
    serve = Serve(test_secrets=["WORD"])
    configuration.secrets(serve)
    check = {"id": "serve.failed[failed]", "tier": "serve", "outcome": "failed", "detail": "it said failed"}
    report = configuration.recorded_in(Report.of({"format": 1, "verdict": "failed", "checks": [check]}), serve)
    assert report.document["checks"] == [check | {"id": "serve.failed[***]", "detail": "it said ***"}]


def test_a_warm_layer_that_holds_a_secret_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("LICENCE_KEY", SECRET)
    layer, serve = tmp_path / "warm.tar", Serve(test_secrets=["LICENCE_KEY"])
    layer.write_text("a kernel")
    configuration.require_no_secret(layer, serve)
    layer.write_text(f"a kernel for {SECRET}")
    with pytest.raises(Refused, match="LICENCE_KEY"):
        configuration.require_no_secret(layer, serve)


@pytest.mark.parametrize("output", [b"", b"[]", b"7", b'{"verdict": "failed"}'])
def test_output_without_a_log_is_left_as_it_is(output):
    assert server_log.taken_from(output) == (output, None)


def test_the_log_does_not_travel_with_the_report():
    rest, log = server_log.taken_from(b'{"format": 1, "server_log": "words"}')
    assert (json.loads(rest), log) == ({"format": 1}, "words")
