"""The README's first command, from a fresh clone, on a host unlike the developer's."""

import os
import shutil

import pytest

from support import checkouts, foreign_host
from support.fixtures.toy_stack import write_stack

OLDEST, NEWEST = "3.10", "3.15"

pytestmark = [
    pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root"),
    pytest.mark.xdist_group("foreign-host"),
]


@pytest.fixture(scope="module")
def host():
    with foreign_host.made() as host:
        yield host


def assert_is_foreign(shell, python):
    assert shell("id", "-u").ok().stdout.strip() == str(foreign_host.UID)
    assert shell("grep", "-ri", "debian", "/etc/apt").status == 1
    assert shell(".venv/bin/python", "--version").ok().stdout.startswith(f"Python {python}.")


@pytest.mark.extended
@pytest.mark.parametrize("python", [OLDEST, NEWEST])
def test_a_member_of_dockers_group_builds_a_small_stack(host, lab, os_stage, toy_parent, python):
    clone = checkouts.fresh(host.home / f"clone-{python}")
    folder = shutil.copytree(toy_parent.parent, host.home / f"stack-{python}")
    stack = write_stack(folder, toy_parent.name)
    shell = host.shell(python, clone, lab.env["DOCKER_HOST"]).using(PIP_COMPILE=0)
    assert "verdict  verified" in shell("make", "image", f"STACK={stack}").ok().stdout
    assert_is_foreign(shell, python)


@pytest.mark.heavy
def test_a_user_with_no_engine_builds_the_cpu_image(host):
    shell = host.shell(OLDEST, checkouts.fresh(host.home / "clone"))
    run = shell("make", "image", timeout=5400).ok()
    print(run.stderr, run.stdout)
    assert "verdict  verified" in run.stdout and "embedded Podman" in run.stderr
    assert_is_foreign(shell, OLDEST)
