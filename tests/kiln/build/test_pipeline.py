"""From a stack to a tag, on toy stacks: builds that meet, fail, are edited or are interrupted."""

import pytest

from kiln.dockerfile import context
from kiln.stack.load import load
from kiln.util import home
from support.engines import engine_of
from support.fixtures.toy_stack import write_stack

pytestmark = pytest.mark.xdist_group("pipeline")

WAITS = {"test_waits.py": "import time\ndef test_it(): time.sleep(600)"}


@pytest.fixture(scope="module")
def stack(toy_parent, tmp_path_factory):
    return write_stack(tmp_path_factory.mktemp("pipeline"), toy_parent)


@pytest.fixture(scope="module")
def built(lab, stack):
    return lab.json("build", stack).ok().json


def test_the_self_test_is_on_path(lab, built):
    report = lab("run", built["tags"][0], "--", "kiln-selftest", "--tier", "image", "--json").ok().json
    assert (built["verdict"], report["verdict"]) == ("verified", "partial")


def test_a_tag_that_was_removed_is_put_back(lab, stack, built):
    with engine_of(lab) as engine:
        engine.remove_image(built["tags"][0])
        lab("build", stack).ok()
        assert engine.image(built["tags"][0]).id == built["image"]


WAIVED = "host.user.test_known.py::test_it"


@pytest.fixture(scope="module")
def at_once(lab, stack, built, toy_parent, tmp_path_factory):
    """Four builds side by side: one stack twice, one that fails and has the built stack's name, and the built stack."""
    folder = tmp_path_factory.mktemp("at-once")
    keys, known = f'tests = ["test_known.py"]\nwaive."{WAIVED}" = "known"', {"test_known.py": "def test_it(): 1/0"}
    good = write_stack(folder, toy_parent, keys, known)
    crashing = "import os\ndef test_crash(): os.abort()\ndef test_fine(): assert os.sep"
    bad = write_stack(folder, toy_parent, 'tests = ["test_mine.py"]', {"test_mine.py": crashing}, name=stack.stem)
    builds = [lab.popen("build", each, "--json") for each in (good, good, bad, stack)]
    return dict(zip(("first", "second", "refused", "unchanged"), map(lab.finish, builds), strict=True))


def test_of_two_builds_at_once_one_builds(at_once, built):
    first, second = at_once["first"].ok(), at_once["second"].ok()
    assert first.json["tags"] == second.json["tags"] != []
    assert ["nothing has changed" in run.stderr for run in (first, second)].count(True) == 1
    assert at_once["unchanged"].ok().json["image"] == built["image"]


def test_a_waived_failure_warns(at_once):
    checks = at_once["first"].json["report"]["checks"]
    assert [check["id"] for check in checks if check["outcome"] == "warned"] == [WAIVED]


def test_a_crash_fails_its_own_test_alone(at_once):
    mine = {check["id"].rpartition("::test_")[2]: check for check in at_once["refused"].json["report"]["checks"]}
    assert (mine["crash"]["outcome"], mine["fine"]["outcome"]) == ("failed", "passed")
    assert "SIGABRT" in mine["crash"]["detail"]


def test_a_failed_image_takes_no_alias_and_can_still_be_run(lab, at_once, built):
    refused = at_once["refused"]
    assert (refused.status, refused.json["verdict"], refused.json["tags"]) == (1, "failed", [])
    with engine_of(lab) as engine:
        assert engine.image(built["tags"][1]).id == built["image"]
    assert lab("run", refused.json["image"], "--", "ls", "/opt/kiln/tests").ok().stdout == "0-test_mine.py\n"


def test_stacks_that_differ_in_their_tests_share_every_other_layer(lab, at_once, built):
    assert lab.json("diff", built["tags"][1], at_once["first"].json["tags"][0]).ok().json["pull_bytes"] < 1_000_000


def test_an_edit_during_a_build_is_not_taken_for_what_was_hashed(lab, toy_stack, tmp_path, monkeypatch):
    stack, test = toy_stack('tests = ["test_mine.py"]', {"test_mine.py": "# hashed"}), tmp_path / "test_mine.py"
    monkeypatch.setenv("KILN_HOME", str(lab.home))
    with home.mutex(f"context-{context.name_of(load(str(stack)))}"):
        process = lab.popen("build", stack, "--verbose")
        lab.read_until(process, "waiting for another build")
        test.write_text("# edited")
    with process:
        lab.read_until(process, "self-test ...")
        process.terminate()

    test.write_text("# hashed")
    with lab.popen("build", stack, "--verbose") as process:
        said = lab.read_until(process, "self-test ...")
        process.terminate()
    assert "nothing has changed" not in said


def test_the_self_tests_container_ends_when_kiln_is_killed(lab, toy_stack):
    stack = toy_stack('tests = ["test_waits.py"]', WAITS)
    with engine_of(lab) as engine:
        with lab.popen("build", stack, "--verbose") as process:
            lab.read_until(process, "  passed")
            (ours,) = engine.api.containers(filters={"label": f"io.torchkiln.name={stack.stem}"})
            process.kill()
        assert engine.api.wait(ours["Id"], timeout=120)["StatusCode"] not in (0, 1)  # it did not run to a verdict
        engine.remove_container(ours["Id"])
