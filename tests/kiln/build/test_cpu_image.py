"""The main job, on the shipped cpu stack."""

import os
import subprocess
import sys

import docker
import pytest
from uv import find_uv_bin

from support import toys
from support.runner import CHECKOUT, Kiln

ALIAS = "kiln/cpu:torch-generic"


def test_the_image_is_verified_and_tagged_by_its_digest(cpu_image):
    report = cpu_image["report"]
    assert cpu_image["verdict"] == report["verdict"] == "verified"
    assert cpu_image["tags"] == [f"{ALIAS}-{report['image'][7:19]}", ALIAS]
    passed = {check["id"] for check in report["checks"] if check["outcome"] == "passed"}
    assert {"image.pins", "image.records", "host.compile", "host.decode", "host.ops-dispatch"} <= passed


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


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="AVX-512 is an x86 extension")
def test_our_own_binaries_never_use_avx512(lab, cpu_image):
    script = """
    count() { objdump -d "$@" | grep -cE '%zmm|%k[0-7]'; }
    objdump -d /opt/kiln/ops/*.so | grep -c ret
    count /opt/kiln/ops/*.so
    echo 'void f(float* a) { for (int i = 0; i < 256; i++) a[i] *= 3; }' | g++ -xc++ -O3 -mavx512f -c -o /tmp/x.o -
    count /tmp/x.o
    """
    run = lab("run", cpu_image["image"], "--", "sh", "-c", script).ok()
    functions, ours, control = map(int, run.stdout.split())
    assert (functions > 0, ours, control > 0) == (True, 0, True)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.extended
def test_an_installed_kiln_builds_the_same_image_and_writes_nothing_beside_itself(lab, cpu_image, tmp_path, source):
    def uv(*words):
        subprocess.run([find_uv_bin(), "--quiet", *map(str, words)], check=True, cwd=tmp_path)

    if source == "wheel":
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, CHECKOUT)
    elif not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    older = toys.write(tmp_path / "older.txt", "pytest<9")  # than the one that goes into images
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", "-c", older, next(tmp_path.glob("*.whl"), f"git+{CHECKOUT.as_uri()}"))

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
