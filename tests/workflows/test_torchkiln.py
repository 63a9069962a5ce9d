"""Every `run:` step of this project's GitHub workflows, with its job's own variables."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import checkouts, pipelines, registry, shipping, toys
from support.advisories import CRITICAL, advisory, affected, export, unrelated
from support.fixtures.toy_stack import on_base, write_stack
from support.index import Index
from support.runner import CHECKOUT

WORKFLOWS = CHECKOUT / ".github/workflows"
SITE = (CHECKOUT / "tests/support/site.toml").read_text()
needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq, which GitHub's runners have")


@pytest.fixture
def machine(lab):
    return lab.using(KILN_CONFIG=None, PATH=shipping.path_with("oras", "cosign", "docker-buildx"))


@pytest.fixture
def hosted(plain):
    """A registry that wants a login. Docker 20.10's BuildKit speaks no TLS on loopback."""
    with registry.behind(plain, registry.Quirks(tokens=True)) as front:
        yield front


def stand_in(folder, name, script):
    """A PATH on which a program is this script."""
    toys.write(folder / "stand-ins" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return f"{folder}/stand-ins:{os.environ['PATH']}"


def test_each_workflow_has_a_test_here():
    assert {path.name for path in WORKFLOWS.iterdir()} == {"audit.yml", "images.yml", "tests.yml"}


@pytest.mark.extended
def test_the_workflows_pass_actionlint(tmp_path):
    def lint(*files):
        environment = {**os.environ, "PATH": shipping.path_with("actionlint")}
        return subprocess.run(["actionlint", *files], cwd=CHECKOUT, env=environment, capture_output=True, text=True)

    example = re.search(r"```yaml\n(.*?)```", (CHECKOUT / "docs/guides/ci.md").read_text(), re.DOTALL)[1]
    result = lint(*WORKFLOWS.iterdir(), toys.write(tmp_path / "image.yml", example))
    assert result.returncode == 0, result.stdout
    assert lint(toys.write(tmp_path / "broken.yml", example.replace("runs-on", "runs-in"))).returncode == 1


@pytest.mark.slow
def test_the_tests_workflow_makes_what_ci_makes(kiln, tmp_path):
    """Make only prints its commands here, since they would run this test."""
    machine = kiln.using(PATH=stand_in(tmp_path, "sudo", 'echo "$@"; exec "$@"'), MAKEFLAGS="n")
    github = pipelines.GitHub(tmp_path, machine, checkouts.fresh)
    assert github.run((WORKFLOWS / "tests.yml").read_text()) == []
    said = [output for job in github.jobs for output in job.said.values()]
    assert [each.split()[1] for each in said] == re.findall(r"^make (\S+)", (CHECKOUT / ".ci/run").read_text(), re.M)
    assert all("-m venv .venv" in each and "pytest" in each for each in said)


@needs_jq
@pytest.mark.extended
def test_the_images_workflow_builds_signs_pushes_and_promotes(
    machine, images, slim_base, toy_parent, plain, hosted, keys, tmp_path
):

    def check_out(folder):
        checkouts.install(checkouts.fresh(folder))
        write_stack(folder / "images/cpu", toy_parent, on_base(slim_base), name=images.name)

    variables = {
        "KILN_REGISTRY": f"{hosted.host}/team",
        "KILN_SITE": f'{hosted.site}signing_key = "env://COSIGN_KEY"\n{SITE}',
        "KILN_ONLY": f"cpu/{images.name}/*/amd64",
        "KILN_CARDS": "cpu/generic/amd64",
    }
    secrets = {
        "REGISTRY_USERNAME": registry.USER,
        "REGISTRY_PASSWORD": registry.PASSWORD,
        "COSIGN_KEY": keys[0].read_text(),
        "COSIGN_PASSWORD": shipping.KEY_PASSWORD,
    }
    github = pipelines.GitHub(tmp_path, machine, check_out, vars=variables, secrets=secrets)
    assert github.run((WORKFLOWS / "images.yml").read_text()) == []
    assert plain.tags("team/cache")
    assert shipping.cosign_accepts(hosted, f"{hosted.host}/team/cpu:{images.name}-generic", keys[1])


@pytest.mark.slow
def test_the_images_workflow_promotes_only_where_a_runner_has_the_card():
    environment = {**os.environ, "ONLY": "cpu/torch/*/amd64 cuda/torch/sm[89]0/amd64", "CARDS": "cuda/sm90/amd64"}
    output = subprocess.check_output([sys.executable, CHECKOUT / ".github/matrix.py"], env=environment, text=True)
    jobs = {name: json.loads(text) for name, _, text in (line.partition("=") for line in output.splitlines())}
    assert [job["chip"] for job in jobs["builds"]] == ["generic", "sm80", "sm90"]
    assert jobs["promotions"] == [jobs["builds"][2] | {"runner": ["self-hosted", "cuda-sm90-amd64"]}]


@needs_jq
@pytest.mark.extended
def test_the_audit_workflow_proposes_a_fix_on_a_branch(lab, toy_parent, tmp_path):
    origin, calls = tmp_path / "origin", tmp_path / "gh.log"
    with Index(tmp_path / "index") as index, Index(tmp_path / "osv") as osv:
        export(osv.folder, advisory("TEST-1", affected("lib", "0", "1.1"), cvss=CRITICAL), unrelated("Debian:12"))
        site = f'indexes.ours = "{index.url}"\n{SITE}'
        toys.wheel(index.folder, "lib", "1.0")
        files = {"r.txt": f"--index-url {index.url}\nlib"}
        stack = write_stack(origin, toy_parent, 'requirement_files = ["r.txt"]', files)
        lab("lock", stack, env={"KILN_CONFIG": toys.write(tmp_path / "site.toml", site)}).ok()
        checkouts.commit(checkouts.fresh(origin))
        toys.wheel(index.folder, "lib", "1.1")

        def check_out(folder):
            subprocess.run(["git", "clone", "--quiet", origin, folder], check=True)
            checkouts.install(folder)

        variables = {
            "KILN_AUDIT": json.dumps([stack.name]),
            "KILN_SITE": site,
            "KILN_ADVISORIES": f"http://{osv.address}",
            "KILN_SARIF": "1",
        }
        machine = lab.using(KILN_CONFIG=None, PATH=stand_in(tmp_path, "gh", f'echo "$@" >>{calls}; echo 0'))
        github = pipelines.GitHub(tmp_path, machine, check_out, vars=variables, github={"actor": "ci", "token": "t"})
        assert github.run((WORKFLOWS / "audit.yml").read_text()) == []

    branch = f"audit/{stack.stem}-toml"
    assert "lib-1.1" in subprocess.check_output(["git", "show", f"{branch}:{stack.stem}.lock"], cwd=origin, text=True)
    assert f"pr create --head {branch}" in calls.read_text()
    assert "| `TEST-1` | `lib` | `critical` |" in Path(calls.read_text().split("--body-file ")[1].strip()).read_text()
    assert "TEST-1" in (github.artifacts / "sarif").read_text()
