"""Locks, projects and indexes that are not as they should be."""

import pytest

from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Target
from kiln.inputs import kinds
from kiln.stack.load import load
from kiln.util.errors import BadInput
from support import toys
from support.index import Index

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "is empty"), ("format = 1\n<<<<<<< HEAD\na = 1\n=======\na = 2\n>>>>>>> theirs\n", "line 2 marks a merge")],
)
def test_a_damaged_lock_is_named_and_upgrade_writes_it_anew(world, text, cause):
    lock = toys.write(world.folder / "toy.lock", text)
    run = world.lock()
    assert (run.status, lock.read_text()) == (2, text)
    assert cause in run.stderr and "kiln lock --upgrade" in run.stderr
    world.lock("", "", "--upgrade").ok()
    assert "torch" in world.locked


@pytest.mark.parametrize("text", ['version = 1\n[[package]]\nname = "torchkiln"\n', '{"_meta": {}}', "six==1.16.0\n"])
def test_another_tools_lock_of_the_same_name_is_left_alone(world, text):
    lock = toys.write(world.folder / "toy.lock", text)
    assert (world.lock("", "", "--upgrade").rules, lock.read_text()) == (["lock.foreign"], text)


def test_a_lock_is_written_through_a_link_and_never_too_large_to_read(tmp_path):
    (link := tmp_path / "toy.lock").symlink_to("locks/real.lock")
    lockfile.write(link, good := lockfile.Lock(lockfile.FORMAT))
    huge = Target("linux/amd64", {"pins": ["x" * lockfile.MAX_SIZE]}, Base("local", "2.36"))
    with pytest.raises(BadInput, match="larger than 8 MiB"):
        lockfile.write(link, good.with_target(huge))
    assert (link.is_symlink(), (tmp_path / "locks/real.lock").read_text()) == (True, lockfile.dumps(good))


def test_upgrade_leaves_a_lock_of_a_later_format_alone(world):
    lock = toys.write(world.folder / "toy.lock", f"format = {lockfile.FORMAT + 1}")
    assert world.lock("", "", "--upgrade").rules == ["file.format"]
    assert lock.read_text() == f"format = {lockfile.FORMAT + 1}"


@pytest.mark.parametrize("password", ["se/cret", "se[cret", "se#cret", "se?cret"])
def test_a_password_that_breaks_its_url_is_explained_and_not_shown(world, password):
    world.configure(public=f"http://me:{password}@{world.public.address}/simple")
    run = world.lock()
    assert (run.status, run.rules) == (2, ["site.url"])
    assert "cret" not in run.stdout + run.stderr


def test_an_index_that_refuses_the_login_is_named_beside_an_extra_one(world, tmp_path):
    world.configure(public=None)
    with Index(world.public.folder, login="me:right") as private, Index(tmp_path / "empty") as extra:
        run = world.lock(env={"PIP_INDEX_URL": private.url, "PIP_EXTRA_INDEX_URL": extra.url})
    assert run.status == 3
    assert "401" in run.stderr


def test_a_version_that_pip_would_refuse_is_the_projects_fault(world):
    toys.write(world.folder / "app/pyproject.toml", '[project]\nname = "app"\nversion = "dev"')
    run = world.lock('projects = ["app"]')
    assert (run.status, run.rules) == (2, ["project.invalid"])


def test_a_project_with_static_metadata_is_not_copied_to_be_locked(world, small_disk):
    toys.wheel(world.public.folder, "setuptools", "80.0")
    toys.write(world.folder / "app/pyproject.toml", '[project]\nname = "app"\nversion = "1"')
    for number in range(4):
        toys.write(world.folder / f"app/weights{number}", bytes(4_000_000))
    world.lock('projects = ["app"]', env={"TMPDIR": small_disk}).ok()

    toys.write(world.folder / "app/pyproject.toml", '[project]\nname = "app"\ndynamic = ["version"]')
    run = world.lock('projects = ["app"]', env={"TMPDIR": small_disk})
    assert (run.status, run.rules) == (3, ["disk.full"])
    assert str(small_disk) in run.stderr and "KILN_HOME" not in run.stderr


def test_new_driver_stubs_make_the_base_stale(tmp_path):
    def stack(more=""):
        return load(str(toys.write(tmp_path / "mine.toml", f'extends = "ascend"\n{more}')))

    base = Base("local", "2.35", env={"LD_LIBRARY_PATH": "/sdk/lib:/sdk/stubs"})
    inputs = kinds.requests(stack())
    of_format_1 = {key: lines for key, lines in inputs.items() if key != "driver stubs"}
    for target in (Target("linux/amd64", each, base) for each in (inputs, of_format_1)):
        assert kinds.changes(stack(), target) == []
        assert kinds.changes(stack('selftest.driver_stubs = ["/sdk/stubs"]'), target)
