"""Locking sdists, and git and URL requirements."""

import hashlib
import shutil
import tarfile

import pytest

from kiln.util.errors import Refused
from support import sources, toys
from support.index import Index
from support.runner import CLOSED
from support.sources import Repository


@pytest.fixture
def world(world):
    toys.wheel(world.public.folder, "setuptools", "80.0")
    return world


@pytest.fixture
def repository(tmp_path):
    made = Repository(tmp_path / "tool")
    made.first = made.commit(sources.project("tool", requires=["filelock"]), tag="v1.0")
    return made


def stored(world, name):
    package = world.locked[name]
    return next(world.kiln.home.rglob(f"{package.sha256}/{package.file}"))


def test_sdists_lock_in_one_run_with_what_they_require_and_their_build_tools(world):
    toys.wheel(world.public.folder, "app", "1.0", requires=["outer"])
    toys.wheel(world.public.folder, "cython", "3.0")
    sources.sdist(world.public.folder, "outer", requires=["inner<2"], build_requires=["setuptools", "cython", "numpy"])
    inner = sources.sdist(world.public.folder, "inner", "1.5")
    sources.sdist(world.public.folder, "inner", "2.0")
    sources.sdist(world.public.folder, "alone")
    world.lock('requirements = ["app", "alone"]').ok()
    assert {each.file for each in world.target.sources} == {"outer-1.0.tar.gz", "inner-1.5.tar.gz", "alone-1.0.tar.gz"}
    assert world.locked["inner"].sha256 == hashlib.sha256(inner.read_bytes()).hexdigest()
    # numpy is the image's own.
    assert {each.name for each in world.target.tools if each.layer == "source-outer"} == {"setuptools", "cython"}


def test_a_wheel_is_preferred_to_a_newer_sdist_unless_that_is_asked_for(world):
    toys.wheel(world.public.folder, "both", "1.0")
    sources.sdist(world.public.folder, "both", "2.0")
    world.lock('requirements = ["both"]').ok()
    assert world.locked["both"].is_wheel
    world.lock('requirements = ["both>=2"]').ok()
    assert world.locked["both"].file == "both-2.0.tar.gz"


@pytest.mark.parametrize("line", ["{url}", "tool @ {url}@v1.0", "-e {url}@main#egg=tool", "tool[x]@{url}@{short}"])
def test_a_git_requirement_is_locked_by_commit_however_it_is_written(world, repository, line):
    toys.write(world.folder / "r.txt", line.format(url=repository.url, short=repository.first[:9]))
    world.lock('requirement_files = ["r.txt"]').ok()
    assert (world.locked["tool"].version, world.locked["tool"].commit) == ("1.0", repository.first)


def test_a_subdirectory_and_its_submodules_are_locked(world, repository):
    outer = Repository(world.folder / "outer")
    outer.git("submodule", "add", str(repository.folder), "python/third_party")
    outer.commit({f"python/{name}": text for name, text in sources.project("outer").items()})
    world.lock(f'requirements = ["{outer.url}#subdirectory=python"]').ok()
    assert world.locked["outer"].subdirectory == "python"
    with tarfile.open(stored(world, "outer")) as archive:
        assert "source/python/third_party/tool.py" in archive.getnames()
        assert not [name for name in archive.getnames() if name.endswith("/.git")]


def test_a_branch_stays_at_its_commit_until_it_is_upgraded(world, repository):
    top = f'requirements = ["tool @ {repository.url}@main"]'
    world.lock(top).ok()
    second = repository.commit({"tool.py": "# later"})
    world.lock(top.replace('"]', '", "pip"]')).ok()
    assert world.locked["tool"].commit == repository.first
    run = world.lock(top, "", "--upgrade-package", "tool").ok()
    assert world.locked["tool"].commit == second
    assert f"1.0 at {repository.first[:12]} -> 1.0 at {second[:12]}" in run.stderr


@pytest.mark.usefixtures("in_process")
def test_a_moved_tag_never_changes_what_is_built(world, repository, capsys):
    top = f'requirements = ["tool @ {repository.url}@v1.0"]'
    world.lock(top).ok()
    before = (world.folder / "toy.lock").read_text()
    repository.commit({"tool.py": "# later"}, tag="v1.0")
    shutil.rmtree(stored(world, "tool").parent)
    world.fetch()
    assert stored(world, "tool").exists()
    assert f"the locked {repository.first[:12]} is used" in capsys.readouterr().err

    repository.git("checkout", "--orphan", "fresh")
    repository.commit({"tool.py": "# rewritten"}, tag="v1.0")
    for words in ("branch -D main", "reflog expire --expire=now --all", "gc --prune=now"):
        repository.git(*words.split())
    shutil.rmtree(stored(world, "tool").parent)
    with pytest.raises(Refused, match="no longer has the locked commit"):
        world.fetch()
    assert (world.folder / "toy.lock").read_text() == before


def test_a_login_in_a_url_is_used_and_kept_out_of_the_lock_and_the_output(world, repository):
    with Index(world.folder / "host", login="me:s3cret") as host:
        url = repository.publish(host).replace("://", "://me:${TOKEN}@")
        wheel = toys.wheel(host.folder, "direct", "1.0")
        top = f'requirements = ["{url}", "http://me:s3cret@{host.address}/{wheel.name}"]'
        assert world.lock(top, env={"TOKEN": "wrong"}).rules == ["source.unreachable"]
        run = world.lock(top, "", "--debug", env={"TOKEN": "s3cret"}).ok()
    assert world.locked["direct"].sha256 == hashlib.sha256(wheel.read_bytes()).hexdigest()
    assert "s3cret" not in run.stderr + run.stdout + (world.folder / "toy.lock").read_text()


def test_a_site_sends_a_git_host_to_its_mirror(world, repository):
    world.configure(f'[sources]\n"https://git.example/team/" = "{world.folder.as_uri()}/"')
    world.lock('requirements = ["git+https://git.example/team/tool"]').ok()
    assert (world.locked["tool"].url, world.locked["tool"].commit) == (
        "git+https://git.example/team/tool",
        repository.first,
    )


def test_a_url_in_a_projects_own_requirements_is_locked(world, repository):
    for name, text in sources.project("mine", requires=[f"tool @ {repository.url}@v1.0"]).items():
        toys.write(world.folder / "mine" / name, text)
    world.lock('projects = ["mine"]').ok()
    assert world.locked["tool"].commit == repository.first


def test_all_that_is_wrong_is_reported_in_one_run_and_the_lock_is_left(world, repository):
    world.lock().ok()
    before = (world.folder / "toy.lock").read_text()
    whole = sources.sdist(world.public.folder, "cut", files={"setup.py": "#" * 9999, "PKG-INFO": ""})
    whole.write_bytes(whole.read_bytes()[:150])
    lines = [
        f"dead @ git+http://{CLOSED.removeprefix('http://')}/dead.git",
        f"tool @ {repository.url}@v9",
        f"other @ {repository.url}",
        f"cut @ http://{world.public.address}/{whole.name}",
        "absent-one",
        "absent-two",
        "filelock>9",
    ]
    run = world.lock(f"requirements = {lines!r}")
    assert run.status != 0
    assert set(run.rules) == {
        "source.unreachable",
        "source.revision",
        "source.name",
        "project.invalid",
        "lock.unsatisfiable",
    }
    assert all(word in run.stderr for word in ("absent-one", "absent-two", "filelock>9"))
    assert (world.folder / "toy.lock").read_text() == before


def test_a_url_whose_file_has_another_hash_is_refused(world):
    wheel = toys.wheel(world.vendor.folder, "direct", "1.0")
    url = f"http://{world.vendor.address}/{wheel.name}"
    assert world.lock(f'requirements = ["direct @ {url}#sha256={"0" * 64}"]').rules == ["fetch.hash"]


def test_a_source_cannot_take_the_place_of_a_pin(world):
    fork = Repository(world.folder / "fork")
    fork.commit(sources.project("torch"))
    assert world.lock(f'requirements = ["torch @ {fork.url}"]').rules == ["lock.project"]
    world.lock(f'requirements = ["torch @ {fork.url}"]\noverrides = ["torch"]').ok()
    assert world.locked["torch"].index == "pytorch-cpu"


def test_what_a_build_would_clone_is_locked_as_its_input(world, repository):
    sources.sdist(world.public.folder, "kernels")
    world.lock(
        'requirements = ["kernels"]', f'[build.kernels.inputs]\n"third_party/tool" = "{repository.url}@v1.0"'
    ).ok()
    assert [(each.name, each.commit) for each in world.target.source_inputs] == [("third_party/tool", repository.first)]


@pytest.mark.usefixtures("in_process")
def test_stored_sources_lock_again_offline(world, repository):
    sources.sdist(world.public.folder, "plain")
    top = f'requirements = ["plain", "{repository.url}", "pip"]'
    world.lock(top).ok()
    world.fetch()
    world.public.stop()
    shutil.rmtree(repository.folder)
    world.lock(top.replace(', "pip"', ""), "", "--offline").ok()
    assert {each.name for each in world.target.sources} == {"plain", "tool"}


def test_a_table_that_would_have_no_effect_is_named(world):
    assert "build.idle" in world.lock("", '[build.numpy.env]\nA = "1"').ok().notices
    toys.write(world.folder / "a.patch", "--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-a\n+b\n")
    run = world.lock("", '[patches]\nnumpi = ["a.patch"]')
    assert run.rules == ["patch.package"]
    assert "numpy" in run.stderr
    for name, text in sources.project("mine").items():
        toys.write(world.folder / "mine" / name, text)
    assert world.lock('projects = ["mine"]\nexclude = ["mine"]').rules == ["stack.exclude"]
    assert world.lock('projects = ["mine"]', '[build.mine.inputs]\na = "git+file:///a"').rules == ["build.idle"]


def test_a_release_is_not_given_up_for_an_ancient_one_because_it_requires_an_sdist(world):
    toys.wheel(world.public.folder, "config", "1.0")
    toys.wheel(world.public.folder, "config", "2.0", requires=["parser ; sys_platform == 'linux'"])
    sources.sdist(world.public.folder, "parser")
    world.lock('requirements = ["config"]').ok()
    assert (world.locked["config"].version, world.locked["parser"].is_wheel) == ("2.0", False)


def test_no_binary_takes_the_sdist_of_a_release_that_has_a_wheel_for_as_long_as_it_is_said(world):
    toys.wheel(world.public.folder, "both", "1.0", requires=["absent"])
    toys.wheel(world.public.folder, "absent", "1.0")
    sources.sdist(world.public.folder, "both", "1.0")
    sources.sdist(world.public.folder, "both", "2.0")
    world.lock('requirements = ["both<2", "--no-binary Both"]').ok()
    assert (world.locked["both"].file, "absent" in world.locked) == ("both-1.0.tar.gz", False)
    world.lock('requirements = ["both", "--no-binary both"]').ok()
    assert world.locked["both"].file == "both-1.0.tar.gz"
    world.lock('requirements = ["both"]').ok()
    assert world.locked["both"].is_wheel


@pytest.mark.parametrize(
    ("names", "rule"), [(":all:", "stack.requirement"), ("torch", "lock.project"), ("pip", "lock.no-sdist")]
)
def test_no_binary_that_cannot_be_obeyed_is_refused(world, names, rule):
    assert world.lock(f'requirements = ["--no-binary={names}"]').rules == [rule]


def test_an_input_follows_its_hash_and_moves_with_its_source(world, repository):
    sources.sdist(world.public.folder, "kernels")
    url = f"http://{world.public.address}/{sources.sdist(world.public.folder, 'headers').name}"
    top, inputs = 'requirements = ["kernels"]', f'[build.kernels.inputs]\ntool = "{repository.url}"\nheaders = "{url}'
    world.lock(top, f'{inputs}"').ok()
    assert world.lock(top, f'{inputs}#sha256={"0" * 64}"').rules == ["fetch.hash"]
    later = repository.commit({"tool.py": "# later"})
    assert f"with tool at {later[:12]}" in world.lock(top, f'{inputs}"', "-P", "kernels").ok().stderr


def test_a_build_gets_the_vendors_companion_and_no_tool_that_lacks_a_wheel(world):
    toys.wheel(world.public.folder, "torchvision", "0.29.0")
    toys.wheel(world.vendor.folder, "torchvision", "0.28.0", requires=["torch", "filelock"])
    sources.sdist(world.public.folder, "kernels", build_requires=["torchvision"])
    world.lock('requirements = ["kernels"]').ok()
    tools = {each.name: each.index for each in world.target.tools if each.layer == "source-kernels"}
    assert tools == {"torchvision": "pytorch-cpu", "filelock": "public"}
    sources.sdist(world.public.folder, "needy", build_requires=["kernels"])
    assert world.lock('requirements = ["needy"]').rules == ["lock.no-wheel"]


@pytest.mark.parametrize("line", ["tool @ http://{host}/{file}", "tool @ file://{folder}/{file}", "{folder}/{file}"])
def test_a_later_file_for_a_name_replaces_an_earlier_url(world, line):
    wheel = toys.wheel(world.folder / "own", "tool", "2.0")
    with Index(wheel.parent) as host:
        mine = line.format(host=host.address, folder=wheel.parent, file=wheel.name)
        toys.write(world.folder / "r.txt", f"tool @ http://{CLOSED}/tool-1.0-py3-none-any.whl\n{mine}")
        world.lock('requirement_files = ["r.txt"]').ok()
    assert world.locked["tool"].version == "2.0"


def test_a_git_lfs_pointer_that_could_reach_the_wheel_is_refused(world, repository):
    repository.commit({"docs/demo.gif": toys.LFS_POINTER})
    world.lock(f'requirements = ["{repository.url}"]').ok()
    repository.commit(pointer := {"tool/vocabulary.bin": toys.LFS_POINTER})
    archive = sources.sdist(world.vendor.folder, "tool", files=sources.project("tool", files=pointer))
    for url in (repository.url, f"http://{world.vendor.address}/{archive.name}"):
        run = world.lock(f'requirements = ["{url}"]', "", "--upgrade")
        assert (run.rules, "tool/vocabulary.bin" in run.stderr) == (["source.lfs"], True)


def test_an_old_sdists_requirements_are_read_from_its_egg_info(world):
    listing = "filelock\n\n[:python_version < '3']\nabsent\n\n[fast:sys_platform == 'linux']\nninja\n\n[dev]\nabsent\n"
    info = "Metadata-Version: 1.1\nName: old\nVersion: 1.0\n"
    files = {"setup.py": "", "PKG-INFO": info, "old.egg-info/PKG-INFO": info, "old.egg-info/requires.txt": listing}
    sources.sdist(world.public.folder, "old", files=files)
    assert "lock.backend" not in world.lock('requirements = ["old[fast]"]').ok().notices
    assert "ninja" in world.locked
