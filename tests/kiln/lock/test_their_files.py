"""Requirements files and locks as projects have them."""

import hashlib
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support import sources, toys
from support.index import Index


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def lock_file(world, text, top="", *flags):
    toys.write(world.folder / "r.txt", text)
    return world.lock(f'requirement_files = ["r.txt"]\n{top}', "", *flags)


def test_a_demand_for_another_torch_names_both_and_the_line_that_sets_it_aside(world):
    toys.write(world.folder / "r.txt", "torch==2.3.1\ntorchaudio==2.3.1")
    toys.wheel(world.vendor.folder, "torchaudio", "2.11.0")
    run = world.kiln.json("check", world.stack('requirement_files = ["r.txt"]'))
    assert run.rules == ["stack.pin-conflict"]
    assert "torch==2.3.1 is required, and torch is 2.13.1" in run.stderr
    line = run.json["findings"][0]["fix"].partition("add ")[2].partition(" to the stack")[0]
    world.lock(f'requirement_files = ["r.txt"]\n{line}').ok()
    assert world.locked["torch"].version == "2.13.1"


def test_a_companion_follows_the_pinned_torch_once_something_asks(world):
    toys.wheel(world.public.folder, "torchvision", "0.29.0")
    toys.wheel(world.public.folder, "timm", "1.0", requires=["torchvision"])
    for version in ("0.28.0", "0.29.0"):
        toys.wheel(world.vendor.folder, "torchvision", version)
    world.lock('requirements = ["timm"]').ok()
    assert (world.locked["torchvision"].version, world.locked["torchvision"].index) == ("0.28.0", "pytorch-cpu")


def test_a_public_companion_is_refused_for_its_true_reason(world):
    toys.wheel(world.public.folder, "torchvision", "0.28.0")
    run = world.lock("", 'torchvision = "0.28.0"\n[pin_index]\ntorchvision = "public"')
    assert run.rules == ["lock.never-public"]
    assert "Remove torchvision from [pin_index]" in run.stderr


def test_pytorchs_index_is_set_aside_with_a_notice(world):
    run = lock_file(world, "--extra-index-url https://download.pytorch.org/whl/cu121\ntorch").ok()
    assert "stack.index" in run.notices
    assert world.locked["torch"].index == "pytorch-cpu"


@pytest.mark.usefixtures("in_process")
def test_a_private_index_is_used_once_the_site_lists_it(world):
    with Index(world.folder / "private") as private:
        toys.wheel(private.folder, "ours", "1.0")
        run = lock_file(world, f"--extra-index-url {private.url}\nours")
        assert (run.status, run.rules, private.requests) == (1, ["stack.index"], [])
        assert f'[indexes] private = "{private.url}"' in run.stderr
        world.configure(private=private.url)
        lock_file(world, f"--extra-index-url {private.url}\nours").ok()
        world.fetch()
    assert "ours" in world.locked


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(("option", "version"), [("--index-url", "1.0"), ("--extra-index-url", "9.0")])
def test_a_public_namesake_does_not_outbid_the_main_index(world, option, version):
    toys.wheel(world.public.folder, "ours", "9.0")
    with Index(world.folder / "private") as private:
        toys.wheel(private.folder, "ours", "1.0")
        world.configure(private=private.url)
        lock_file(world, f"{option} {private.url}\nours").ok()
    assert world.locked["ours"].version == version


def test_hashes_are_enforced_also_on_what_is_locked_already(world):
    six = toys.wheel(world.public.folder, "six", "1.16.0")
    assert lock_file(world, f"six==1.16.0 --hash=sha256:{'0' * 64}").rules == ["lock.hash"]
    lock_file(world, f"six==1.16.0 \\\n  --hash=sha256:{'0' * 64} \\\n  --hash=sha256:{sha256(six)}").ok()
    assert lock_file(world, f"six==1.16.0 --hash=sha256:{'0' * 64}").rules == ["lock.hash"]


@pytest.fixture
def their_project(world):
    """Locked by the real uv, for the public torch and the NVIDIA wheels that it requires."""
    public = world.public.folder
    toys.wheel(public, "torch", "2.14.0", requires=["nvidia-cublas", "triton", "filelock"])
    for name in ("nvidia-cublas", "triton", "six", "pytest"):
        toys.wheel(public, name, "1.0")
    toys.wheel(public, "picky", "1.0", requires=["six<1", "unwanted"])
    toys.wheel(public, "setuptools", "80.0")
    for name, text in sources.project("mine", requires=["picky", "six", "torch>=2.14"]).items():
        toys.write(world.folder / "mine" / name, text)
    with (world.folder / "mine/pyproject.toml").open("a") as file:
        file.write('dependency-groups.dev = ["pytest"]\n')
        file.write("""tool.uv.override-dependencies = ["six>=1", "unwanted ; sys_platform == 'never'"]""")
    toys.wheel(public, "unwanted", "1.0")
    options = ["--no-config", "--no-cache", f"--default-index={world.public.url}", f"--python={sys.executable}"]
    for words in (["lock"], ["export", "--no-dev", "--no-emit-project", "--output-file=pylock.toml"]):
        subprocess.run([find_uv_bin(), *words, *options], cwd=world.folder / "mine", check=True, capture_output=True)
    toys.wheel(public, "six", "2.0")


@pytest.mark.parametrize("file", ["uv.lock", "pylock.toml"])
@pytest.mark.usefixtures("their_project")
def test_their_lock_gives_versions_and_hashes_and_its_torch_gives_way(world, file):
    top = f'projects = ["mine"]\nrequirement_files = ["mine/{file}"]'
    if file == "pylock.toml":  # which does not record them
        top += """\noverrides = ["six", "unwanted ; sys_platform == 'never'"]"""
    run = world.lock(top).ok()
    assert f"CPU's pins replace the versions in {file} of nvidia-cublas, torch, triton" in run.stderr
    assert (world.locked["six"].version, world.locked["torch"].version) == ("1.0", "2.13.1")
    assert not {"nvidia-cublas", "triton", "pytest", "unwanted"} & world.locked.keys()

    toys.wheel(world.public.folder, "six", "1.0", {"six.py": "# another file under the same name"})
    assert world.lock(top, "", "--upgrade").rules[-1] == "lock.hash"


@pytest.mark.parametrize(("override", "version"), [("six!=1.0", "2.0"), ("six>=1", "1.0")])
@pytest.mark.usefixtures("their_project")
def test_an_override_moves_a_version_of_their_lock_only_if_it_rules_that_out(world, override, version):
    run = world.lock(f'requirement_files = ["mine/uv.lock"]\noverrides = ["{override}"]').ok()
    assert (world.locked["six"].version, "six==1.0 is ignored" in run.stderr) == (version, version == "2.0")


def test_a_lock_whose_torchaudio_gave_way_to_one_in_a_folder_is_not_stale(world):
    toys.wheel(world.folder / "dist", "torchaudio", "2.11.0")
    top = 'wheels = ["dist"]\npin_index.torchaudio = "public"\n'
    top += 'requirements = ["torchaudio==2.7.1"]\noverrides = ["torchaudio"]'
    world.lock(top).ok()
    assert world.locked["torchaudio"].version == "2.11.0"
    world.lock(top, "", "--locked").ok()


@pytest.mark.usefixtures("their_project")
def test_a_projects_lock_that_the_stack_does_not_name_gets_a_notice(world):
    run = world.kiln.json("check", world.stack('projects = ["mine"]')).ok()
    assert 'requirement_files = ["mine/uv.lock"]' in run.stderr


@pytest.mark.parametrize("file", ["uv.lock", "poetry.lock", "pylock.toml"])
def test_a_damaged_lock_is_named(world, file):
    toys.write(world.folder / file, "version = 1")
    run = world.lock(f'requirement_files = ["{file}"]')
    assert (run.status, run.rules) == (2, ["stack.requirement"])
    assert f"{file} is not a valid lock" in run.stderr


def test_a_newer_or_changed_wheel_in_a_folder_is_noticed_at_once(world):
    top = 'wheels = ["own"]\nrequirements = ["ours"]'
    toys.wheel(world.folder / "own", "ours", "1.0")
    world.lock(top).ok()
    for text in ("newer", "patched"):
        wheel = toys.wheel(world.folder / "own", "ours", "1.1", {"ours.py": f"# {text}"})
        assert world.lock(top, "", "--locked").rules == ["lock.stale"]
        world.lock(top).ok()
        assert world.locked["ours"].sha256 == sha256(wheel)


BACKEND = """
from pathlib import Path
def get_requires_for_build_wheel(*_, **__): return []
def prepare_metadata_for_build_wheel(folder, *_, **__):
    (info := Path(folder, "mine.dist-info")).mkdir()
    version, needs = Path("VERSION").read_text(), Path("data/needs").read_text()
    (info / "METADATA").write_text(f"Name: mine\\nVersion: {version}\\nRequires-Dist: {needs}\\n")
    return info.name
"""


@pytest.mark.extended
def test_metadata_that_a_backend_computes_is_watched_and_the_user_is_told_that_it_ran(world):
    table = 'build-system = { requires = [], build-backend = "backend", backend-path = ["."] }'
    files = {"pyproject.toml": table, "backend.py": BACKEND, "VERSION": "1.0", "data/needs": "filelock"}
    for name, text in files.items():
        toys.write(world.folder / "mine" / name, text)
    assert "lock.backend" in world.lock('projects = ["mine"]').ok().notices
    toys.write(world.folder / "mine/README.md", "no matter")
    world.lock('projects = ["mine"]', "", "--locked", "--offline").ok()
    toys.write(world.folder / "mine/VERSION", "1.1")
    assert "lock.stale" in world.lock('projects = ["mine"]', "", "--locked", "--offline").rules
    toys.write(world.folder / "mine/VERSION", "1.0")
    toys.write(world.folder / "mine/data/needs", "ninja")
    assert "lock.stale" in world.lock('projects = ["mine"]', "", "--locked").rules
    world.lock('projects = ["mine"]').ok()
    assert "ninja" in world.locked


@pytest.mark.extended
def test_a_backend_sees_its_own_variables_and_none_of_the_users(world):
    table = 'build-system = { requires = ["tool"], build-backend = "backend", backend-path = ["."] }'
    toys.write(world.folder / "mine/pyproject.toml", table)
    toys.write(world.folder / "mine/backend.py", "import os, sys\nsys.exit(' '.join(sorted(os.environ)))")
    stack = 'projects = ["mine"]\nbuild.mine.env.FLAVOUR = "plain"'
    assert world.lock(stack).rules == ["project.backend"]
    toys.wheel(world.public.folder, "tool", "1.0")
    run = world.lock(stack, env={"COSIGN_PASSWORD": "hunter2"})
    assert (run.rules, "FLAVOUR" in run.stderr) == (["project.metadata"], True)
    assert "COSIGN_PASSWORD" not in run.stderr and "PIP_INDEX_URL" not in run.stderr


def test_one_package_is_upgraded_with_only_what_must_follow(world):
    top = 'requirements = ["one", "two"]'
    for name in ("one", "two", "under"):
        toys.wheel(world.public.folder, name, "1.0", requires=["under"] * (name == "one"))
    world.lock(top).ok()
    for name in ("one", "two", "under"):
        toys.wheel(world.public.folder, name, "2.0", requires=["under>=2"] * (name == "one"))
    world.lock(top, "", "-P", "One").ok()
    assert [world.locked[name].version for name in ("one", "two", "under")] == ["2.0", "1.0", "2.0"]
    assert "lock.newest" in world.lock(top, "", "-P", "one").ok().notices
    assert world.lock(top, "", "-P", "torch").rules == ["lock.pinned"]
    assert "Did you mean" in world.lock(top, "", "-P", "undre").stderr
