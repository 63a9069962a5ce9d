"""Locked debs and repeatable images, with real apt and dpkg, an archive on loopback and a toy torch."""

import re
import shutil

import pytest
from msgspec.structs import replace

from kiln.formats import lockfile
from kiln.formats.names import HOME_LABEL
from kiln.lock import location
from kiln.stack.load import load
from rehearsal.parts import apt_archive
from support import toys
from support.engines import copy_image, engine_of
from support.fixtures.toy_stack import on_base, write_stack
from support.index import Index

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("locked-os")]

ARCHIVE = "https://vendor.invalid/apt"
SERVICE = """
files."/app/config.yaml" = "config.yaml"
models.toy = "model"
image = { user = "app", workdir = "/srv/app" }
""" + "".join(f'files."/etc/toy/{number}" = "config.yaml"\n' for number in range(16))  # so many that some share a layer
FILES = {"config.yaml": "a: 1", "model/weights.bin": "1"}


class Site:
    def __init__(self, lab, folder, parent, base, index):
        self.folder, self.index = folder, index
        self.publish(tool=1, other=1, spare=1)
        config = toys.write(folder / "kiln.toml", f'apt."{ARCHIVE}" = "http://{index.address}/apt"')
        self.kiln = lab.using(KILN_CONFIG=config)
        self.stack = write_stack(folder, parent, f'base = "{base}"\napt = ["tool", "other"]{SERVICE}', FILES)
        self.locked = self.kiln.json("lock", self.stack).ok().json
        shutil.rmtree(index.folder / "apt")
        self.first = self.kiln.json("build", self.stack, "--locked").ok()
        self.publish(tool=2, other=2, spare=2)

    def publish(self, **versions):
        shutil.rmtree(self.index.folder / "apt", ignore_errors=True)
        # The folder's name makes them this run's own.
        packages = {f"{name}={n}": {f"/{name}": f"{n} {self.folder}".encode()} for name, n in versions.items()}
        apt_archive(self.index.folder / "apt", packages)

    def copy(self, folder):
        """Its stack and lock, as a colleague would have them."""
        return shutil.copytree(self.folder, folder / "checkout") / self.stack.name

    def layers(self, run):
        with engine_of(self.kiln) as engine:
            return engine.require_image(run.json["image"]).layers


@pytest.fixture(scope="module")
def site(lab, toy_parent, os_stage, shelf, tmp_path_factory):
    base = shelf.layered(os_stage, f"echo 'deb [trusted=yes] {ARCHIVE}/ ./' >/etc/apt/sources.list")
    with Index(tmp_path_factory.mktemp("archive")) as index:
        yield Site(lab, tmp_path_factory.mktemp("os"), toy_parent, base, index)


def debs_of(stack):
    return {name: deb.version for name, deb in location.locked_target(load(str(stack))).os.installed.items()}


def test_the_lock_says_which_debs_and_the_build_needs_no_archive(site):
    assert site.locked["debs"] == {"tool": "1", "other": "1"}
    text = site.stack.with_suffix(".lock").read_text()
    assert ARCHIVE in text and site.index.address not in text
    assert site.kiln("run", site.first.json["image"], "--", "cat", "/tool").stdout.startswith("1 ")


def test_a_build_with_no_cache_in_another_folder_gives_the_same_image(site, tmp_path):
    again = site.kiln.json("build", site.copy(tmp_path), "--locked", "--no-cache", "--offline").ok()
    assert site.layers(again) == site.layers(site.first)
    assert again.json["image"] == site.first.json["image"]


def test_an_upgrade_moves_one_deb_and_no_python_layer(site, tmp_path):
    stack = site.copy(tmp_path)
    assert "tool: 1 -> 2" in site.kiln("lock", stack, "-P", "tool").ok().stderr
    assert debs_of(stack) == {"tool": "2", "other": "1"}
    second = site.kiln.json("build", stack, "--locked").ok()
    before, after = site.layers(site.first), site.layers(second)
    assert sum(layer not in before for layer in after) == 2  # the debs, and the manifest
    for sides in ((site.first.json["image"], second.json["image"]), (site.stack, stack)):
        changes = site.kiln.json("diff", *sides).ok().json["changes"]
        assert [change for section in changes.values() for change in section] == [
            {"name": "tool", "old": "1", "new": "2"}
        ]
    difference = site.kiln.json("diff", site.first.json["image"], second.json["image"]).json
    assert 0 < difference["push_bytes"] < 2_000_000 < difference["pull_bytes"]


def test_a_change_to_apt_keeps_the_other_versions(site, tmp_path):
    stack = site.copy(tmp_path)
    stack.write_text(stack.read_text().replace('"other"', '"spare"'))
    assert site.kiln.json("lock", stack, "--locked").rules == ["lock.stale"]
    site.kiln("lock", stack).ok()
    assert debs_of(stack) == {"tool": "1", "spare": "2"}


def test_a_dropped_file_is_named_with_the_command_that_replaces_it(site, tmp_path):
    stack = site.copy(tmp_path)
    lock, deb = stack.with_suffix(".lock"), location.locked_target(load(str(stack))).os.installed["tool"]
    lock.write_text(lock.read_text().replace(deb.sha256, deb.sha256[::-1]))  # one that the store has never had
    run = site.kiln.json("build", stack)
    assert (run.status, run.rules) == (3, ["apt.dropped"])
    assert "tool_1.deb" in run.stderr and "--upgrade-package tool`" in run.stderr
    site.kiln("lock", stack, "--upgrade-package", "other").ok()  # any upgrade moves what was dropped
    assert debs_of(stack) == {"tool": "2", "other": "2"}


@pytest.mark.parametrize(("line", "name", "rule"), [("tool", "tolo", "usage"), ("tool=1", "tool", "lock.pinned")])
def test_an_upgrade_that_cannot_be_is_refused_and_leaves_the_lock(site, tmp_path, line, name, rule):
    stack = site.copy(tmp_path)
    stack.write_text(stack.read_text().replace('"tool"', f'"{line}"'))
    assert site.kiln.json("lock", stack, "-P", name).rules == [rule]
    assert stack.with_suffix(".lock").read_text() == site.stack.with_suffix(".lock").read_text()


def test_with_no_engine_a_lock_fails_unless_it_may_leave_out_the_debs(kiln, toy_stack, tmp_path):
    kiln, stack = kiln.using(DOCKER_HOST=f"unix://{tmp_path}/nothing"), toy_stack()
    refused = kiln.json("lock", stack)
    assert (refused.status, refused.rules) == (3, ["engine.missing"]) and "--no-debs" in refused.stderr
    assert not stack.with_suffix(".lock").exists()
    assert kiln.json("lock", stack, "--no-debs").ok().json["debs"] is None
    for verb in ("lock", "build"):
        refused = kiln.json(verb, stack, "--locked")
        assert refused.rules == ["lock.no-debs"] and "`kiln lock`" in refused.stderr
    kiln("lock", "cpu", "--locked").ok()


def test_a_lock_with_no_debs_gains_them_and_nothing_else_moves(site, tmp_path):
    stack = site.copy(tmp_path)
    before = replace(location.locked_target(load(str(stack))), os=None)
    lockfile.write(stack.with_suffix(".lock"), lockfile.Lock(lockfile.FORMAT, [before]))
    assert site.kiln.json("lock", stack).ok().json["debs"].keys() == {"tool", "other"}
    assert replace(location.locked_target(load(str(stack))), os=None) == before


def test_podman_too_gives_one_image_twice(lab, embedded_lab, slim_base, toy_stack):
    if lab is not embedded_lab:
        copy_image(slim_base, lab, embedded_lab)
    stack = toy_stack(on_base(slim_base) + SERVICE, FILES)
    first, second = (embedded_lab.json("build", stack, *flags).ok().json for flags in ([], ["--no-cache"]))
    assert first["image"] == second["image"]
    with engine_of(embedded_lab) as engine:
        image = engine.require_image(second["image"])
    assert HOME_LABEL not in image.labels
    assert set(image.tags) == set(second["tags"])  # Podman itself puts docker.io/ before them


def test_a_base_with_no_apt_is_refused_until_the_stack_drops_its_debs(lab, toy_parent, os_stage, shelf, tmp_path):
    base = shelf.layered(os_stage, "rm -r /var/lib/dpkg && echo ID=openEuler VERSION_ID=24.03 >/usr/lib/os-release")
    refused = lab.json("lock", write_stack(tmp_path, toy_parent, f'base = "{base}"\napt = ["clang"]'))
    assert refused.rules == ["apt.absent"] and "is openEuler 24.03" in refused.stderr
    advice = re.search(r"apt = \[.*\]", refused.stderr)[0]
    assert lab.json("lock", write_stack(tmp_path, toy_parent, f'base = "{base}"\n{advice}')).ok().json["debs"] == {}
