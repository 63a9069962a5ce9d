"""Builds that a signal or a dead mirror stops, at each of their steps."""

import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support import toys
from support.engines import copy_image, engine_of
from support.fixtures.toy_stack import on_base
from support.index import Index

# A project and a test that each take long enough to be hit.
SLOW = 'projects = ["slow"]\ntests = ["test_slow.py"]'
FILES = {
    "slow/pyproject.toml": """
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
        project = {name = "slow", version = "1.0"}
    """,
    "slow/backend.py": """
import shutil, time
def build_wheel(folder, *_, **__):
    time.sleep(2)
    return shutil.copy("slow-1.0-py3-none-any.whl", folder).rpartition("/")[2]
""",
    "test_slow.py": "import time\ndef test_it(): time.sleep(2)",
}


@pytest.fixture
def slow_stack(toy_stack, slim_base, tmp_path):
    toys.wheel(tmp_path / "slow", "slow", "1.0", {"slow.py": f"# {tmp_path}"})  # so that no cache has it
    return toy_stack(on_base(slim_base) + SLOW, FILES)


def interrupt(kiln, stack, step):
    """Each signal in turn. Neither moves a tag, and SIGINT ends in order and leaves no container."""
    ours = {"label": f"io.torchkiln.name={stack.stem}"}
    for number in (signal.SIGINT, signal.SIGKILL):
        with kiln.popen("build", stack, "--verbose") as process:
            kiln.read_until(process, step)
            process.send_signal(number)
            run = kiln.finish(process)
        with engine_of(kiln) as engine:
            assert engine.tagged_images(lambda tag: stack.stem in tag) == [], step
            containers = engine.api.containers(all=True, filters=ours)
            for orphan in containers:
                engine.remove_container(orphan["Id"])
        if number == signal.SIGINT:
            assert (run.status, containers) == (130, []), step
            assert "interrupted" in run.stderr
            assert "Traceback" not in run.stderr


@pytest.mark.extended
def test_a_build_is_interrupted_in_a_layer_and_in_the_self_test_and_the_next_succeeds(lab, slow_stack):
    interrupt(lab, slow_stack, "kiln: building slow")
    interrupt(lab, slow_stack, "image.pins")
    assert lab.json("build", slow_stack).ok().json["verdict"] == "verified"


@pytest.mark.extended
def test_an_apt_mirror_that_hangs_is_interrupted_and_one_that_fails_is_named(lab, os_stage, toy_stack, tmp_path):
    def mirrored_at(address):
        site = "".join(f'apt.{name} = "http://{address}/{name}"\n' for name in ("debian", "debian-security"))
        return lab.using(KILN_CONFIG=toys.write(tmp_path / "site.toml", site))

    stack = toy_stack(f'base = "{os_stage}"\napt = ["sl"]')
    with socket.create_server(("127.0.0.1", 0)) as silent:
        interrupt(mirrored_at(f"127.0.0.1:{silent.getsockname()[1]}"), stack, "reading the apt archives")
    with Index(tmp_path / "empty") as empty:
        kiln = mirrored_at(empty.address)
        run, offline = kiln.json("build", stack), kiln.json("build", stack, "--offline")
    assert (run.status, run.rules) == (3, ["apt.unreachable"])
    assert (offline.status, offline.rules) == (3, ["offline"])


@pytest.mark.extended
def test_ctrl_c_leaves_nothing_in_the_embedded_engine(lab, lone_podman, slim_base, slow_stack):
    copy_image(slim_base, lab, lone_podman)
    with lone_podman.popen("build", slow_stack, "--verbose") as process:
        lone_podman.read_until(process, "kiln: building slow")
        process.send_signal(signal.SIGINT)
        assert lone_podman.finish(process).status == 130
    containers = subprocess.check_output([lone_podman.home / "bin/podman", "ps", "--all", "--external", "--quiet"])
    assert containers == b""
    assert str(lone_podman.home) not in Path("/proc/self/mounts").read_text()
