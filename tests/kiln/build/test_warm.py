"""[warm] on a toy torch and a real engine. A file in Inductor's folder stands for a kernel."""

import subprocess

import pytest

from support import toys
from support.engines import engine_of
from support.fixtures.toy_stack import toy_wheels, write_stack
from support.runner import CHECKOUT

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("warm")]

KERNELS = """
import os, pathlib
import torch._inductor.codecache

def compile(name):
    source = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "ab", f"{name}.cpp")
    if source.exists() and source.with_suffix(".so").read_text() == name:
        return "found"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text("PyInit_kernel")
    source.with_suffix(".so").write_text(name)
    source.with_suffix(".lock").touch()
    return "compiled"
"""
SERVICE = """
env.KILN_COMPAT = "off,+warm_caches"
image = { user = "app", workdir = "/app" }
files."/app/kernels.py" = "kernels.py"
"""
SERVER = """
import http.server, kernels, os
assert (os.getuid(), os.environ["HOME"]) == (10001, "/home/app"), "it is not the image's user"
assert (os.environ["API_KEY"], os.environ["LICENCE_KEY"][:8]) == ("dummy", "licence-")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kernels.compile(self.path[1:])
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
"""
ASKS = """
import os, urllib.request
def test_it(): assert urllib.request.urlopen(os.environ["KILN_SERVE_URL"] + "/answer").status == 200
"""
STEADY = "import kernels; print(kernels.compile('k'))"


def stack_in(folder, parent, text):
    return write_stack(folder, parent, SERVICE + text, {"kernels.py": KERNELS})


def warming(program):
    return f'warm.command = ["python", "-c", "{program}"]\n'


def check_of(built, check_id):
    return next(check for check in built.json["report"]["checks"] if check["id"] == check_id)


@pytest.fixture(scope="module")
def stack(toy_parent, tmp_path_factory):
    return stack_in(tmp_path_factory.mktemp("warm"), toy_parent, warming(STEADY))


@pytest.fixture(scope="module")
def built(lab, stack):
    return lab.json("build", stack).ok()


def output(lab, built, *flags, program=STEADY):
    run = [*built.json["engine"]["command"], "run", "--rm", "--network=none", *flags, built.json["tags"][0]]
    done = subprocess.run([*run, "python", "-c", program], env=lab.env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_the_gate_judges_the_warmed_image(built):
    check = check_of(built, "device.warm")
    assert (check["outcome"], check["detail"]) == ("passed", "2 files were kept, and nothing was compiled again")


def test_any_uid_finds_the_cache_under_a_read_only_root(lab, built):
    assert output(lab, built, "--user=4242", "--read-only", "--tmpfs=/tmp") == "found"


def test_another_kind_of_cpu_compiles_its_own(lab, built):
    assert output(lab, built, "--env=ATEN_CPU_CAPABILITY=default") == "compiled"


def test_what_was_imported_has_bytecode(lab, built):
    assert output(lab, built, program="import os; print(*os.listdir('__pycache__'))").startswith("kernels.")


def test_the_warm_layer_is_the_last_and_is_made_once(lab, stack, built):
    again = lab.json("build", stack).ok()
    assert again.json["image"] == built.json["image"] and "warm:" not in again.stderr
    with engine_of(lab) as engine:
        colds = engine.tagged_images(lambda tag: tag.startswith("kiln-cache/cold:"))
        assert engine.require_image(built.json["image"]).layers[:-1] in [cold.layers for cold in colds]


def test_a_compile_that_the_cache_did_not_spare_is_reported(lab, toy_parent, tmp_path):
    unsteady = warming("import kernels, uuid; kernels.compile(uuid.uuid4().hex)")
    check = check_of(lab.json("build", stack_in(tmp_path, toy_parent, unsteady)).ok(), "device.warm")
    assert check["outcome"] == "warned" and len(check["faults"]) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (warming("raise SystemExit('no such model')"), "no such model"),
        (warming("import time; time.sleep(60)") + "warm.timeout = 0.2", "not ended after 0.2 s"),
        ('warm.command = ["absent"]', "cannot start absent"),
    ],
    ids=["status", "timeout", "absent"],
)
def test_a_command_that_fails_leaves_no_tag(lab, toy_parent, tmp_path, text, said):
    refused = lab.json("build", stack_in(tmp_path, toy_parent, text))
    assert (refused.status, refused.rules, refused.json["tags"]) == (1, ["warm.failed"], [])
    assert said in refused.stderr


def test_a_command_that_only_root_can_run_is_no_fault_of_the_image(lab, toy_parent, tmp_path):
    built = lab.json("build", stack_in(tmp_path, toy_parent, warming("open('/warmed', 'w')"))).ok()
    assert check_of(built, "device.warm")["outcome"] == "warned"


def test_a_command_that_crashes_on_its_own_cache_fails_the_gate(lab, toy_parent, tmp_path):
    crashes = warming("import kernels, os; kernels.compile('k') == 'found' and os.abort()")
    assert lab.json("build", stack_in(tmp_path, toy_parent, crashes)).rules == ["device.warm"]


def test_a_default_server_is_warmed_by_its_start_and_its_tests(lab, toy_parent, tmp_path):
    text = 'files."/app/server.py" = "server.py"\n[warm]\n[serve]\ndefault = true\ncommand = ["python", "server.py"]\n'
    toys.write(tmp_path / "server.py", SERVER)
    toys.write(tmp_path / "test_it.py", ASKS)
    text += 'tests = ["test_it.py"]\ntest_env.API_KEY = "dummy"\ntest_secrets = ["LICENCE_KEY"]'
    built = lab.json("build", stack_in(tmp_path, toy_parent, text), env={"LICENCE_KEY": "licence-7f3a9c41"}).ok()
    assert check_of(built, "serve.warm")["outcome"] == "passed"
    program = "import kernels; print(*map(kernels.compile, ['health', 'answer', 'other']))"
    assert output(lab, built, "--read-only", program=program) == "found found compiled"
    program = "import os; print(os.stat('__pycache__').st_uid, *os.listdir('__pycache__'))"
    assert output(lab, built, program=program).startswith("0 kernels.")


def test_with_no_card_it_is_refused_unless_it_is_optional(lab, toy_parent, tmp_path):
    vendor = 'title = "Acme"\ndefault_stack = "torch"\ndefault_chip = "a1"\nchips.a1.description = "A1"\n'
    card = 'selftest = { device = "acme", driver_libraries = ["libacme.so"], driver_stubs = ["/usr/lib"] }\n'
    cpu, musa = CHECKOUT / "images/cpu", (CHECKOUT / "images/musa/devices.toml").read_text()
    torch = card + toy_wheels(toy_parent.with_name("wheels")) + (cpu / "torch.toml").read_text()
    for name, text in {"vendor": vendor, "torch": torch, "devices": musa.replace("mp_31 =", "a1 =")}.items():
        toys.write(tmp_path / f"vendors/acme/{name}.toml", text)
    site = toys.write(tmp_path / "site.toml", 'vendors = ["vendors"]')
    runner, text = lab.using(KILN_CONFIG=site), 'warm.command = ["false"]\n'
    refused = runner.json("build", write_stack(tmp_path, "acme", text))
    assert (refused.status, refused.rules, refused.json["tags"]) == (3, ["warm.not-run"], [])
    built = runner.json("build", write_stack(tmp_path, "acme", text + "warm.optional = true")).ok()
    assert (built.json["verdict"], check_of(built, "device.warm")["outcome"]) == ("candidate", "not-run")
    assert "warm.not-run" in built.notices


def test_there_must_be_something_to_run(kiln, toy_stack):
    refused = kiln("check", toy_stack("[warm]"))
    assert refused.status == 2 and "[warm] has nothing to run" in refused.stderr
