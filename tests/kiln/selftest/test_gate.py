"""The gate on a stack's own packages, in real images: the apt advice, and any UID under a read-only root."""

import json
import re

import pytest

from kiln.engine import container
from support import toys
from support.small_images import engine_of

NEEDS_PORTAUDIO = """
import ctypes.util
if not ctypes.util.find_library("portaudio"):
    raise OSError("PortAudio library not found")
"""
CACHES = "import os; os.makedirs(os.path.expanduser('~/.cache/hub'), exist_ok=True)"
READ_ONLY = {"read_only": True, "tmpfs": {"/tmp": "exec"}}


def stack_with(toy_stack, tmp_path, name, source, text=""):
    toys.wheel(tmp_path / "wheels", name, "1", {f"{name}.py": source})
    return toy_stack(f'wheels = ["wheels"]\nrequirements = ["{name}"]\n{text}')


def test_a_missing_library_gets_no_tag_and_the_line_to_paste(lab, toy_stack, tmp_path):
    (tmp_path / "smoke").mkdir()
    result = lab.json("build", stack_with(toy_stack, tmp_path, "microphone", NEEDS_PORTAUDIO, 'tests = ["smoke"]'))
    failed = {check["id"]: check for check in result.json["report"]["checks"] if check["outcome"] == "failed"}
    assert (result.json["tags"], set(failed)) == ([], {"host.import[microphone]", "host.user.smoke"})
    assert failed["host.import[microphone]"]["apt"] == ["libportaudio2"]
    assert re.search(r'apt = \["libportaudio2"\]\n.*"host.import\[microphone\]" = ', result.stderr)


@pytest.fixture
def run(lab, toy_stack, tmp_path):
    stack = stack_with(toy_stack, tmp_path, "hub", CACHES, 'env.KILN_COMPAT = "off,+writable_home"')
    image = lab.json("build", stack).ok().json["image"]
    with engine_of(lab) as engine:
        yield lambda *command, **options: container.capture(engine, container.Container(image, command, **options))


def test_any_uid_works_under_a_read_only_root_and_a_mounted_cache_stays_where_it_is(run, tmp_path):
    tested = run("kiln-selftest", "--json", user="10001", host_config=READ_ONLY)
    outcomes = {check["id"]: check["outcome"] for check in json.loads(tested.stdout)["checks"]}
    assert (tested.status, outcomes["host.import[hub]"], outcomes["host.arbitrary-uid"]) == (0, "passed", "passed")

    def home(switches="-cpu_kernels", **more):
        program = "import hub, os; print(os.environ['HOME'], end='')"
        return run("python", "-c", program, env={"KILN_COMPAT": switches}, host_config=READ_ONLY | more).stdout

    assert home() == b"/tmp/kiln-home-0"
    assert home("-writable_home") == b""
    assert home(read_only=False) == home(binds=[f"{tmp_path}:/root/.cache/hub:ro"]) == b"/root"
