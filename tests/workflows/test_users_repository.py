"""The jobs on the page "CI for your own repository", as they stand there but for their addresses."""

import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

from support import checkouts, pipelines, registry, shipping
from support.fixtures.toy_stack import on_base, write_stack
from support.runner import CHECKOUT

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("users-ci")]

GITHUB, GITLAB = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/guides/ci.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    """Points a job at a commit of this checkout."""
    commit = checkouts.commit(folder := checkouts.fresh(tmp_path_factory.mktemp("torchkiln")))
    return lambda job: job.replace("https://git.example.com/platform/torchkiln@COMMIT", f"file://{folder}@{commit}")


@pytest.fixture
def check_out(lab, images, slim_base, toy_parent, secure, tmp_path):
    """The user's repository: a locked stack that copies its whole folder, and a site file."""
    files = {
        "kiln.toml": secure.site + (CHECKOUT / "tests/support/site.toml").read_text(),
        "test_app.py": "import os\ndef test_nothing_of_the_jobs_is_shipped():\n"
        "    assert sorted(set(os.listdir('/app')) - {'service.lock'}) == ['service.toml', 'test_app.py']\n",
    }
    keys = f'{on_base(slim_base)}name = "{images.name}"\nfiles."/app" = "."\ntests = ["test_app.py"]'
    lab("lock", write_stack(origin := tmp_path / "origin", toy_parent, keys, files, "service")).ok()
    checkouts.commit(origin)
    return lambda folder: pipelines.bash(lab, tmp_path, f"git clone --quiet {origin} {folder}")


@pytest.fixture
def machine(lab, tmp_path):
    """With an empty home, and the Python that the tests' own comes from."""
    (home := tmp_path / "user").mkdir()
    path = f"{sys.base_prefix}/bin:{shipping.path_with('oras', 'docker-buildx')}"
    return lab.using(HOME=home, KILN_HOME=None, KILN_CONFIG=None, PATH=path, PIP_COMPILE=0)


def passed(junit):
    return {case.get("name") for case in ElementTree.parse(junit).iter("testcase") if not case.findall("*")}


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq, which GitHub's runners have")
def test_the_github_job(machine, check_out, pinned, secure, images, tmp_path):
    event = {"event_name": "push", "repository": "Team/Service", "actor": registry.USER, "token": registry.PASSWORD}
    github = pipelines.GitHub(tmp_path, machine, check_out, github=event)
    assert github.run(pinned(GITHUB).replace("ghcr.io", secure.host)) == []
    assert f"{images.name}-generic" in secure.tags("team/service/cpu")
    assert any("nothing_of_the_jobs" in name for name in passed(github.artifacts / "self-test/junit.xml"))
    assert list(github.jobs[0].cached[0].glob("*/torch-*.whl"))


def test_the_gitlab_job(machine, check_out, pinned, secure, images, tmp_path):
    check_out(project := tmp_path / "project")
    predefined = {
        "CI_REGISTRY": secure.host,
        "CI_REGISTRY_IMAGE": f"{secure.host}/team/service",
        "CI_REGISTRY_USER": registry.USER,
        "CI_REGISTRY_PASSWORD": registry.PASSWORD,
        "CI_COMMIT_BRANCH": "main",
        "CI_DEFAULT_BRANCH": "main",
    }
    job = pipelines.gitlab(pinned(GITLAB), "build", machine.using(**predefined), project)
    assert f"{images.name}-generic" in secure.tags("team/service/cpu")
    assert any("nothing_of_the_jobs" in name for name in passed(project / job["artifacts"]["reports"]["junit"]))
    assert list(project.glob(f"{job['cache']['paths'][0]}/*/torch-*.whl"))
    assert pipelines.bash(machine, project, "git status --porcelain").stdout == ""
