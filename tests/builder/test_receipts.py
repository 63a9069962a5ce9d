"""An unchanged build is answered from its receipt, and any change sends it the long way."""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from kiln import files, home
from kiln.base import images
from kiln.findings import Unavailable
from kiln.pipeline import receipts as leaving
from kiln.pipeline import stages
from kiln.receipt import daemon, seen, stored
from kiln.stack.load import load
from support import hosts, receipts, toys
from support.runner import CHECKOUT, Kiln
from support.small_images import engine_of

pytestmark = pytest.mark.xdist_group("receipts")

WORDS = ("build", "link.toml")
SECRET = "hunter2-s3cret"
FILES = {
    "mine.toml": 'extends = "parent.toml"\nname = "receipts"\ntests = ["smoke"]\nwheels = ["dist"]',
    "parent.toml": 'extends = "cpu"\nrequirement_files = ["requirements.txt"]' + toys.SHORT_GATE,
    "requirements.txt": "-r more.txt",
    "more.txt": "toy",
    "smoke/deep/test_mine.py": "import toy\ndef test_toy(): assert toy.__version__ == '1.0'",
    "kiln.toml": "",
}


class Project:
    """A user's stack, built by a copy of kiln whose files a test may touch."""

    def __init__(self, lab, folder):
        self.folder, self.mine = folder, folder / "mine"
        for part in ("src", "images", "templates", "ops"):
            shutil.copytree(CHECKOUT / part, folder / "kiln" / part)
        for name, text in FILES.items():
            toys.write(self.mine / name, text)
        toys.wheel(self.mine / "dist", "toy", "1.0")
        (self.mine / "link.toml").symlink_to("mine.toml")
        self.kiln = Kiln(lab.env, self.mine).using(PYTHONPATH=folder / "kiln/src", KILN_CONFIG=None, KILN_TOKEN=SECRET)
        self.built = self.kiln.json(*WORDS).ok().json
        self.first_receipt_held = self.holds()

    def holds(self, *flags, **options):
        return receipts.holds(self.kiln, *WORDS, *flags, **options)

    def traced(self, *flags):
        trace = self.folder / "trace.json"
        runner = Kiln(self.kiln.env, self.mine, (sys.executable, str(CHECKOUT / "tests/support/traced_kiln.py")))
        return runner(trace, *WORDS, *flags).ok(), json.loads(trace.read_text())

    @property
    def receipt(self):
        return next(path for path in self.kiln.home.glob("receipts/*.json") if str(self.mine) in path.read_text())


@pytest.fixture(scope="module")
def built(lab, cpu_image, tmp_path_factory):
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("Docker cannot be started here")
    return Project(lab, tmp_path_factory.mktemp("receipts"))


@pytest.fixture
def project(built):
    """With a receipt that holds."""
    assert built.kiln.json(*WORDS).ok().json["image"] == built.built["image"]
    assert built.holds()
    return built


def test_the_build_that_locks_and_tests_leaves_a_receipt_that_holds(built):
    assert built.first_receipt_held


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_receipt_answers_as_the_long_way_does_without_importing_the_builder(project, flags):
    short, trace = project.traced(*flags)
    assert not {"docker", "jinja2", "msgspec", "kiln.pipeline"} & {*trace["modules"]}
    project.receipt.unlink()
    long, trace = project.traced(*flags)
    assert "docker" in trace["modules"]
    assert short == long


def test_a_receipt_covers_all_that_the_long_way_looks_at(project):
    project.receipt.unlink()
    _, trace = project.traced()
    covered = json.loads(project.receipt.read_text())["files"]
    state = project.kiln.home

    def matters(path):
        if "__pycache__" in path.parts or (str(path.parent) in covered and not path.exists()):
            return False  # the folder's listing shows that it is still absent
        if path.is_relative_to(state):  # a finished image needs no wheel, and a cache only saves time
            return path != state and path.relative_to(state).parts[0] not in ("mutex", "store", "cache", "receipts")
        return path.is_relative_to(project.folder) and not path.is_dir()

    looked_at = {path for path in trace["paths"] if matters(Path(path))}
    assert str(project.mine / "more.txt") in looked_at
    assert {path for path in looked_at - covered.keys() if "/src/" not in path or os.path.exists(path)} == set()
    assert set(trace["variables"]) <= set(stored.VARIABLES)


@pytest.mark.parametrize(
    "name",
    [
        *(f"mine/{name}" for name in (*FILES, "mine.lock", "dist/toy-1.0-py3-none-any.whl")),
        *("kiln/src/kiln/plan.py", "kiln/src/kiln_compat/ops.py", "kiln/src/kiln_selftest/gate.py"),
        *("kiln/images/cpu/rules.toml", "kiln/templates/stages/os.j2", "kiln/ops/weights.h"),
    ],
)
def test_a_write_shows_even_with_the_size_and_time_put_back(project, name):
    path = project.folder / name
    before = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not project.holds()


@pytest.mark.parametrize("name", ["mine/smoke/deep/conftest.py", "mine/dist/new.whl", "kiln/images/cpu/new.toml"])
def test_a_new_file_shows(project, name):
    path = toys.write(project.folder / name, "")
    held = project.holds()
    path.unlink()
    assert not held


def test_a_site_file_that_appears_shows(project):
    (project.mine / "kiln.toml").unlink()
    project.kiln(*WORDS).ok()
    assert project.holds()
    toys.write(project.mine / "kiln.toml", "")
    assert not project.holds()


def test_a_link_that_is_pointed_elsewhere_shows(project):
    def point_at(name):
        (project.mine / "link.toml").unlink()
        (project.mine / "link.toml").symlink_to(name)

    point_at("parent.toml")
    held = project.holds()
    point_at("mine.toml")
    assert not held


def test_other_flags_variables_and_folders_have_no_receipt(project):
    assert not project.holds("--chip", "generic")
    assert not project.holds(env={"KILN_BASE": None})
    assert not project.holds(cwd=project.folder)
    assert project.holds(env={"UNRELATED": "1"})


def test_a_retest_leaves_no_receipt_and_its_report_voids_the_last(project):
    assert "self-test: done" in project.kiln(*WORDS, "--retest").ok().stderr
    assert not project.holds("--retest")
    assert not project.holds()


@pytest.mark.parametrize("which", [0, 1], ids=["immutable", "alias"])
def test_a_tag_that_was_removed_or_moved_is_put_back(project, cpu_image, which):
    tag = project.built["tags"][which]
    with engine_of(project.kiln) as engine:
        for disturb in (engine.api.remove_image, lambda name: engine.tag(cpu_image["image"], name)):
            disturb(tag)
            project.kiln(*WORDS).ok()
            assert engine.image(tag).id == project.built["image"]


def test_another_release_of_docker_or_a_base_that_has_appeared_shows(project):
    docker = json.loads(project.receipt.read_text())["docker"]
    assert any(name.startswith("kiln-cache/os:") for name in docker["images"])
    assert daemon.still_has(**docker | {"images": {"absent:image": None}})
    assert not daemon.still_has(**docker | {"images": {project.built["tags"][0]: None}})
    assert not daemon.still_has(**docker | {"version": "19.03.0"})


@pytest.mark.parametrize("damage", [lambda text: text[:100], lambda _: "[]", lambda text: text.replace(".sock", ".no")])
def test_a_damaged_receipt_or_a_silent_engine_only_means_the_long_way(project, damage):
    project.receipt.write_text(damage(project.receipt.read_text()))
    assert not project.holds()
    assert project.kiln.json(*WORDS).ok().json["tags"] == project.built["tags"]


def test_a_receipt_holds_no_secret(project):
    assert SECRET not in project.receipt.read_text()


def test_an_edit_during_a_build_is_not_taken_for_what_was_hashed(project, monkeypatch):
    test = project.mine / "smoke/deep/test_mine.py"
    original = test.read_text()
    hashed = f"{original}\n# {os.urandom(4).hex()}"
    test.write_text(hashed)
    monkeypatch.setenv("KILN_HOME", str(project.kiln.home))
    context = f"context-{stages.work_name(load(str(project.mine / 'mine.toml')))}"
    try:
        with home.locked(context):
            process = project.kiln.popen(*WORDS)
            project.kiln.read_until(process, "waiting for another build")
            test.write_text(f"{hashed} and more")
        with process:
            project.kiln.read_until(process, "self-test")
            process.terminate()

        test.write_text(hashed)
        with project.kiln.popen(*WORDS) as process:
            said = project.kiln.read_until(process, "self-test")
            process.terminate()
        assert "nothing has changed" not in said
    finally:
        test.write_text(original)


@pytest.fixture
def noting():
    seen.start()
    yield
    seen.give_up()


def test_a_file_is_noted_as_it_was_first_read_unless_kiln_rewrites_it(tmp_path, noting):
    path = toys.write(tmp_path / "file", "read")
    files.read_text(path)
    path.write_text("edited during the build")
    files.read_text(path)
    assert seen.marks()[str(path)] != seen.mark(str(path))
    files.write_atomically(path, b"locked")
    assert seen.marks()[str(path)] == seen.mark(str(path))


def test_a_build_that_fell_back_from_a_silent_registry_gets_no_receipt(monkeypatch, noting):
    def unreachable():
        raise Unavailable("registry.unreachable", "no answer", "")

    monkeypatch.delenv("KILN_BASE", raising=False)
    assert images.describe(load("cpu"), unreachable).kind == "bootstrap"
    assert seen.marks() is None


def test_a_card_that_appears_shows_and_a_host_with_one_gets_no_receipt(lab, tmp_path, noting):
    root = hosts.plain(tmp_path)
    with engine_of(lab.using(KILN_HOST_ROOT=root)) as engine:
        leaving.note_host(load("cuda"), engine)
        before = dict(seen.marks())
        hosts.nvidia(tmp_path)
        assert seen.mark(str(root / "dev")) != before[str(root / "dev")]
        leaving.note_host(load("cpu"), engine)
        assert seen.marks()
        leaving.note_host(load("cuda"), engine)
        assert seen.marks() is None


@pytest.mark.parametrize(("age", "trusted"), [(0, False), (3, True)])
def test_where_times_are_whole_seconds_a_young_file_is_not_trusted(monkeypatch, age, trusted):
    whole = (int(time.time()) - age) * 10**9
    status = SimpleNamespace(st_mode=0o100644, st_ino=1, st_size=1, st_mtime_ns=whole, st_ctime_ns=whole)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: status)
        first, second = seen.mark("file"), seen.mark("file")
    assert (first == second) == trusted
