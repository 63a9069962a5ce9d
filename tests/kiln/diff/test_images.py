import json

import pytest

from kiln.diff import images
from kiln.util import resources
from support import shipping, toys

LOCK = resources.IMAGES / "cpu" / "torch.lock"


def changed(run, section):
    return {each["name"]: (each["old"], each["new"]) for each in run.json["changes"][section]}


@pytest.mark.slow
def test_images_here_and_in_a_registry(pusher, images, plain):
    def patches(state):
        return {"environment": {"compat": [{"name": "multinomial", "state": state}]}}

    old = images.make(sdk="1.0", reported=patches("applied"))
    new = images.make(sdk="2.0", numpy="2.1", libc="2.37", env=["A=b"], ballast=200_000, reported=patches("skipped"))
    published = [pusher.json("push", toy.id).ok().json["tags"][0] for toy in (old, new)]
    here, there = pusher.json("diff", old.id, new.id).ok(), pusher.json("diff", *published).ok()
    for run in (here, there):
        assert changed(run, "stack") == {"sdk": ("1.0", "2.0")}
        assert changed(run, "packages") == {"numpy": ("2.0", "2.1")}
        assert changed(run, "os_packages") == {"libc6": ("2.36-9+deb12u1", "2.37")}
        assert changed(run, "environment") == {"A": (None, "b")}
        assert changed(run, "patches") == {"multinomial": ("applied", "skipped")}
    assert there.json["pull_bytes"] == sum(each["size"] for each in plain.manifest("kiln/cpu", new.tag)["layers"])

    small_change = images.make(sdk="1.0", ballast=50_000)
    run = pusher.json("diff", old.id, small_change.id).ok()
    assert (run.json["size"]["new_layers"], run.json["not_compared"]) == (1, ["patches"])
    assert 50_000 < run.json["pull_bytes"] < 100_000 < run.json["size"]["new"]


@pytest.mark.slow
def test_layers_are_measured_by_export_where_history_does_not_tell(lab, images):
    base = {"a": "a" * 3000}
    old, new = images.load([base], {}), images.load([base, {"b": "b" * 30_000}], {}, history=False)
    assert 30_000 <= lab.json("diff", old, new).ok().json["pull_bytes"] <= 41_000


def test_a_layer_is_reused_only_on_top_of_the_same_ones():
    old, new = (
        images.Facts("", {}, layers=layers, sizes=[100, 10, 1]) for layers in (["a", "b", "c"], ["a", "x", "c"])
    )
    assert images.between(old, new).pull_bytes == 11
    assert (images.between(old, old).pull_bytes, images.between(old, old).differs) == (0, False)


def test_locks_show_other_bytes_under_one_version(kiln, tmp_path):
    assert "No difference" in kiln("diff", LOCK, LOCK).ok().stdout
    other = toys.write(tmp_path / "other.lock", LOCK.read_text().replace('sha256 = "6746', 'sha256 = "0000'))
    ((name, (old, new)),) = changed(kiln.json("diff", LOCK, other, "--platform", "amd64").ok(), "packages").items()
    assert name == "torch" and "sha256 6746" in old and "sha256 0000" in new
    assert kiln.json("diff", LOCK, tmp_path / "absent.lock").status == 2


def test_stacks_need_no_engine_and_no_lock(kiln, tmp_path):
    stack = toys.write(tmp_path / "mine.toml", 'extends = "cpu"\napt = ["ffmpeg"]\n[env]\nMODEL = "/m"')
    run = kiln.json("diff", "cpu", stack).ok()
    assert changed(run, "asked") == {"apt ffmpeg": (None, "required")}
    assert changed(run, "environment") == {"MODEL": (None, "/m")}
    assert "packages" in run.json["not_compared"]
    assert "sdk: none -> 13.0" in kiln("diff", "cpu", "cuda", "--platform", "amd64").ok().stdout


def test_reports_are_compared_check_by_check(kiln, tmp_path):
    old, new = (
        toys.write(tmp_path / f"{each}.json", json.dumps(shipping.report(each))) for each in ("verified", "candidate")
    )
    (change,) = kiln.json("diff", old, new).ok().json["checks"]
    assert (change["id"], change["kind"]) == ("device.matmul", "stopped-running")
    assert kiln.json("diff", old, "cpu").rules == ["usage"]


@pytest.mark.slow
def test_a_stack_is_not_said_to_lack_the_variables_of_its_base(lab, images, tmp_path):
    stack = toys.write(tmp_path / "mine.toml", 'extends = "cpu"\n[env]\nMODEL = "/new"')
    toy = images.make(env=["MODEL=/old", "FROM_THE_BASE=1"])
    for words, change in (([toy.id, stack], ("/old", "/new")), ([stack, toy.id], ("/new", "/old"))):
        environment = changed(lab.json("diff", *words).ok(), "environment")
        assert (environment["MODEL"], "FROM_THE_BASE" in environment) == (change, False)
