"""The main job, on the shipped cpu stack."""

import os
import re
import subprocess
import sys

import docker
import pytest
from uv import find_uv_bin

from kiln.build import stages
from kiln.stack.load import load
from kiln.util import home
from support import small_images, toys
from support.runner import CHECKOUT, Kiln

ALIAS = "kiln/cpu:torch-generic"


def image_id(lab, name):
    return lab.json("test", name, "--tier", "image", "-k", "pins").ok().json["image"]


def test_the_image_is_verified_and_tagged_by_its_digest(cpu_image):
    report = cpu_image["report"]
    assert cpu_image["verdict"] == report["verdict"] == "verified"
    assert cpu_image["tags"] == [f"{ALIAS}-{report['image'][7:19]}", ALIAS]
    passed = {check["id"] for check in report["checks"] if check["outcome"] == "passed"}
    assert {"image.pins", "image.records", "host.compile", "host.decode", "host.ops-dispatch"} <= passed


def test_the_self_test_is_on_path(lab, cpu_image):
    report = lab("run", cpu_image["tags"][0], "--", "kiln-selftest", "--tier", "image", "--json").ok().json
    assert report["verdict"] == "partial"


def test_an_unchanged_stack_is_neither_built_nor_tested_again(lab, cpu_image):
    again = lab.json("build", "CPU", "--locked", "--offline").ok()
    assert (again.json["image"], again.json["report"]) == (cpu_image["image"], cpu_image["report"])
    assert "nothing has changed" in again.stderr


def test_it_works_for_an_unknown_uid_on_a_read_only_root(lab, cpu_image):
    program = (
        "import torch, kiln_compat.ops, torch._inductor.codecache, torch._inductor.runtime.cache_dir_utils as c;"
        "open(c.cache_dir() + '/x', 'w'); print(int(kiln_compat.ops.sample(torch.tensor([0., 0., 1.]))))"
    )
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("needs Docker")
    client = docker.DockerClient(lab.env["DOCKER_HOST"])
    options = {"user": "43210", "read_only": True, "tmpfs": {"/tmp": "exec"}, "network_mode": "none", "remove": True}
    assert client.containers.run(cpu_image["image"], ["python", "-c", program], **options) == b"2\n"


def test_pip_in_the_image_cannot_displace_a_pin(lab, cpu_image):
    run = lab("run", cpu_image["tags"][0], "--", "pip", "install", "--no-index", "torch==2.11.0")
    assert run.status != 0
    assert "(constraint) torch==2.13.0+cpu" in run.stdout + run.stderr


def test_four_builds_at_once_and_a_refused_tag(lab, cpu_image, tmp_path):
    common = f'extends = "cpu"{toys.SHORT_GATE}'
    good = toys.write(tmp_path / "good.toml", common + 'name = "together"')
    # It would take the shipped stack's alias, if it passed.
    bad = toys.write(tmp_path / "bad.toml", common + 'name = "torch"\ntests = ["test_mine.py"]')
    toys.write(tmp_path / "test_mine.py", "import os\ndef test_crash(): os.abort()\ndef test_fine(): assert os.sep")
    builds = [lab.popen("build", stack, "--json") for stack in (good, good, bad, "cpu")]
    first, second, refused, shipped = (lab.finish(process) for process in builds)

    assert first.ok().json["tags"] == second.ok().json["tags"] != []
    assert {check["id"] for check in first.json["report"]["checks"] if check["outcome"] == "warned"} == {
        "host.compile",
        "host.decode",
    }
    assert ["nothing has changed" in run.stderr for run in (first, second)].count(True) == 1
    assert shipped.ok().json["image"] == cpu_image["image"]

    assert (refused.status, refused.json["verdict"], refused.json["tags"]) == (1, "failed", [])
    mine = {re.sub(r".*(crash|fine).*", r"\1", check["id"]): check for check in refused.json["report"]["checks"]}
    assert (mine["crash"]["outcome"], mine["fine"]["outcome"]) == ("failed", "passed")
    assert "SIGABRT" in mine["crash"]["detail"]
    assert image_id(lab, ALIAS) == cpu_image["report"]["image"]
    assert lab("run", refused.json["image"], "--", "ls", "/opt/kiln/tests").ok().stdout == "0-test_mine.py\n"

    diff = lab.json("diff", ALIAS, first.json["tags"][0]).ok()
    assert diff.json["pull_bytes"] < 1_000_000  # every layer but the manifest is shared


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_kiln_builds_the_same_image_and_writes_nothing_beside_itself(lab, cpu_image, tmp_path, source):
    def uv(*words):
        subprocess.run([find_uv_bin(), "--quiet", *map(str, words)], check=True, cwd=tmp_path)

    if source == "wheel":
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, CHECKOUT)
    elif not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # The same libraries as here, since the self-test's go into the image.
    frozen = subprocess.check_output([find_uv_bin(), "pip", "freeze", "--python", sys.executable], text=True)
    same = toys.write(tmp_path / "same.txt", "\n".join(line for line in frozen.splitlines() if "==" in line))
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "-c", same, next(tmp_path.glob("*.whl"), f"git+{CHECKOUT.as_uri()}"))

    def files():
        return {path: os.stat(path).st_mtime_ns for path in tmp_path.glob("venv/**/*") if path.is_file()}

    before = files()
    installed = Kiln(lab.env, tmp_path, (str(tmp_path / "venv/bin/kiln"),)).using(PYTHONDONTWRITEBYTECODE=1)
    assert installed.json("build", "cpu").ok().json["image"] == cpu_image["image"]
    assert installed.json("lock", "cpu", "--in-checkout").rules == ["usage"]
    assert files() == before


@pytest.mark.heavy
def test_cuda_builds_and_ends_as_a_candidate_without_a_card(lab):
    built = lab.json("build", "cuda", "--chip", "sm90", "--no-device").ok().json
    assert built["tags"][1] == "kiln/cuda:torch-sm90-candidate"
    assert {check["outcome"] for check in built["report"]["checks"] if check["tier"] == "device"} == {"not-run"}
    assert lab("run", built["image"], "--", "sh", "-c", "find / -xdev -name nvcc -type f").ok().stdout == ""


def test_a_tag_that_was_removed_or_moved_is_put_back(lab, cpu_image):
    with small_images.engine_of(lab) as engine:
        engine.remove_image(cpu_image["tags"][0])
        lab("build", "cpu").ok()
        assert engine.image(cpu_image["tags"][0]).id == cpu_image["image"]


def test_an_edit_during_a_build_is_not_taken_for_what_was_hashed(lab, cpu_image, tmp_path, monkeypatch):
    stack = toys.write(tmp_path / "edited.toml", 'extends = "cpu"\ntests = ["test_mine.py"]')
    test = toys.write(tmp_path / "test_mine.py", hashed := f"# {tmp_path}")
    monkeypatch.setenv("KILN_HOME", str(lab.home))
    with home.mutex(f"context-{stages.work_name(load(str(stack)))}"):
        process = lab.popen("build", stack, "--verbose")
        lab.read_until(process, "waiting for another build")
        test.write_text("# edited")
    with process:
        lab.read_until(process, "self-test ...")
        process.terminate()

    test.write_text(hashed)
    with lab.popen("build", stack, "--verbose") as process:
        said = lab.read_until(process, "self-test ...")
        process.terminate()
    assert "nothing has changed" not in said


def test_the_self_tests_container_ends_when_kiln_is_killed(lab, cpu_image):
    mark = f"KILN_TEST_MARK={os.urandom(4).hex()}"
    with small_images.engine_of(lab) as engine:
        with lab.popen("test", cpu_image["image"], "--verbose", "-e", mark) as process:
            lab.read_until(process, "passed")
            running = (engine.api.inspect_container(each) for each in engine.api.containers(quiet=True))
            (ours,) = (each["Id"] for each in running if mark in each["Config"]["Env"])
            process.kill()
        assert engine.api.wait(ours)["StatusCode"] not in (0, 1)  # it did not run to a verdict
        engine.remove_container(ours)
