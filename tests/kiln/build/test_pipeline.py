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


def test_four_builds_at_once_and_a_refused_tag(lab, stack, built, toy_stack):
    waived = "host.user.test_known.py::test_it"
    good = toy_stack(f'tests = ["test_known.py"]\nwaive."{waived}" = "known"', {"test_known.py": "def test_it(): 1/0"})
    # It would take the built stack's alias, if it passed.
    crashing = "import os\ndef test_crash(): os.abort()\ndef test_fine(): assert os.sep"
    bad = toy_stack('tests = ["test_mine.py"]', {"test_mine.py": crashing}, name=stack.stem)
    builds = [lab.popen("build", each, "--json") for each in (good, good, bad, stack)]
    first, second, refused, unchanged = (lab.finish(process) for process in builds)

    assert first.ok().json["tags"] == second.ok().json["tags"] != []
    assert [check["id"] for check in first.json["report"]["checks"] if check["outcome"] == "warned"] == [waived]
    assert ["nothing has changed" in run.stderr for run in (first, second)].count(True) == 1
    assert unchanged.ok().json["image"] == built["image"]

    assert (refused.status, refused.json["verdict"], refused.json["tags"]) == (1, "failed", [])
    mine = {check["id"].rpartition("::test_")[2]: check for check in refused.json["report"]["checks"]}
    assert (mine["crash"]["outcome"], mine["fine"]["outcome"]) == ("failed", "passed")
    assert "SIGABRT" in mine["crash"]["detail"]
    with engine_of(lab) as engine:
        assert engine.image(built["tags"][1]).id == built["image"]
    assert lab("run", refused.json["image"], "--", "ls", "/opt/kiln/tests").ok().stdout == "0-test_mine.py\n"

    diff = lab.json("diff", built["tags"][1], first.json["tags"][0]).ok()
    assert diff.json["pull_bytes"] < 1_000_000  # every layer but the manifest is shared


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
