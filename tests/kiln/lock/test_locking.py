import hashlib
import io
import shutil
import tarfile

import pytest

from kiln.lock import location
from kiln.stack import vendor
from kiln.stack.load import load
from support import toys
from support.index import Index
from support.runner import CLOSED

pytestmark = pytest.mark.slow


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_a_pin_comes_from_its_own_index_and_the_rest_from_the_public_one(world, tmp_path):
    override = toys.write(tmp_path / "override.txt", "torch==2.14.0")
    world.lock(env={"UV_OVERRIDE": override, "UV_CONSTRAINT": override, "PIP_CONSTRAINT": override}).ok()
    torch, numpy = world.locked["torch"], world.locked["numpy"]
    assert (torch.index, torch.sha256) == ("pytorch-cpu", sha256(world.vendor.folder / torch.file))
    assert torch.sha256 != sha256(world.public.folder / torch.file)
    assert (numpy.index, numpy.sha256) == ("public", sha256(world.public.folder / numpy.file))
    assert "127.0.0.1" not in (tmp_path / "toy.lock").read_text()


def test_a_requirement_that_needs_another_torch_is_refused_by_name(world):
    toys.wheel(world.public.folder, "app", "1.0", requires=["greedy"])
    toys.wheel(world.public.folder, "greedy", "1.0", requires=["torch>=2.14"])
    run = world.lock('requirements = ["app"]')
    assert (run.status, run.rules) == (1, ["lock.unsatisfiable"])
    assert all(word in run.json["findings"][0]["message"] for word in ("app", "greedy", "torch>=2.14"))
    assert not (world.folder / "toy.lock").exists()

    world.lock('requirements = ["app"]\noverrides = ["torch"]').ok()
    assert (world.locked["torch"].version, world.locked["torch"].index) == ("2.13.1", "pytorch-cpu")
    assert world.lock('overrides = ["torch>=2.14"]').rules == ["lock.override"]


def test_a_gpus_wheels_on_a_cpu_are_named_with_the_line_that_leaves_them_out(world):
    toys.wheel(world.public.folder, "app", "1.0", requires=["triton>=2"])
    toys.wheel(world.public.folder, "triton", "3.0", requires=["helper"])
    toys.wheel(world.public.folder, "helper", "1.0")
    found = world.lock('requirements = ["app"]\nexclude = ["tritonn"]').ok().json["findings"]
    misspelt, gpu = (each for each in found if each["rule"] in ("stack.exclude", "lock.gpu-wheels"))
    assert "app -> triton" in gpu["message"] and 'exclude = ["tritonn", "triton"]' in gpu["fix"]
    assert "If you meant triton" in misspelt["fix"] and {"triton", "helper"} <= world.locked.keys()

    absent = f"gone @ {world.public.url}/gone-1.0-py3-none-any.whl"
    run = world.lock(f'requirements = ["app", "triton==1", "{absent}"]\nexclude = ["Triton", "gone"]').ok()
    assert "lock.gpu-wheels" not in run.notices
    assert {"app", "triton", "helper", "gone"} & world.locked.keys() == {"app"}


def test_a_pin_cannot_be_excluded(world):
    run = world.lock('exclude = ["torch"]')
    assert (run.status, run.rules) == (1, ["stack.exclude"])


def test_a_pin_that_its_index_lacks_is_not_taken_from_another(world):
    run = world.kiln.json("lock", toys.write(world.folder / "toy.toml", 'extends = "cpu"\npins.torch = "2.14.0"'))
    assert (run.status, run.rules) == (1, ["lock.pin-missing"])
    assert "it offers 2.13.1" in run.stderr


def test_a_local_folder_serves_a_pin_only_if_a_local_version_names_the_build(world, tmp_path):
    toys.wheel(tmp_path / "links", "torch", "2.13.1", {"torch/__init__.py": "build = 'folder'"})
    marked = toys.wheel(tmp_path / "links", "torch", "2.13.0+cpu")
    links = {"PIP_FIND_LINKS": tmp_path / "links"}
    world.lock(env=links).ok()
    assert world.locked["torch"].sha256 == sha256(world.vendor.folder / world.locked["torch"].file)

    world.vendor.stop()
    stack = toys.write(tmp_path / "toy.toml", 'extends = "cpu"')
    world.kiln("lock", stack, "--upgrade", env=links).ok()
    assert world.locked["torch"].sha256 == sha256(marked)


def test_packages_go_to_the_slowest_layer_that_needs_them(world):
    toys.wheel(world.public.folder, "app", "1.0", requires=["numpy", "helper"])
    toys.wheel(world.public.folder, "helper", "1.0")
    world.lock('requirements = ["app"]').ok()
    layers = {name: package.layer for name, package in world.locked.items()}
    assert layers == {
        "torch": "torch",
        "filelock": "pins",
        "numpy": "pins",
        "pip": "pins",
        "app": "user",
        "helper": "user",
    }


def test_an_extra_is_locked_and_a_misspelt_one_is_warned_of(world):
    toys.wheel(world.public.folder, "app", "1.0", requires=["helper; extra == 'audio'"])
    toys.wheel(world.public.folder, "helper", "1.0")
    assert "lock.extra" not in world.lock('requirements = ["app[audio]"]').ok().stderr
    assert "helper" in world.locked
    assert "app[audoi] adds nothing" in world.lock('requirements = ["app[audoi]"]').ok().stderr
    assert "helper" not in world.locked


def test_a_stale_lock_is_refreshed_keeping_what_it_can_unless_locked(world):
    assert world.lock("", "", "--locked").rules == ["lock.missing"]
    world.lock("", "", "--upgrade").ok()
    before = (world.folder / "toy.lock").read_bytes()
    toys.wheel(world.public.folder, "numpy", "9.0")
    toys.wheel(world.public.folder, "app", "1.0")
    world.lock('apt = ["git"]', "", "--locked").ok()

    refused = world.lock('requirements = ["app"]', "", "--locked")
    assert (refused.status, refused.rules) == (1, ["lock.stale"])
    assert (world.folder / "toy.lock").read_bytes() == before

    assert "user requirements changed" in world.lock('requirements = ["app"]').ok().stderr
    assert (world.locked["numpy"].version, world.locked["app"].version) == ("2.0", "1.0")
    world.lock('requirements = ["app"]', "", "--upgrade").ok()
    assert world.locked["numpy"].version == "9.0"


@pytest.mark.parametrize("flags", [["--upgrade"], ["-P", "app"]])
def test_an_upgrade_says_what_moved_came_and_went(world, flags):
    for name in ("old", "new"):
        toys.wheel(world.public.folder, name, "1.0")
    toys.wheel(world.public.folder, "app", "1.0", requires=["old"])
    world.lock('requirements = ["app"]').ok()
    toys.wheel(world.public.folder, "app", "2.0", requires=["new"])
    said = world.lock('requirements = ["app"]', "", *flags).ok().stderr.splitlines()
    assert [line for line in said if "->" in line] == ["app: 1.0 -> 2.0", "new: absent -> 1.0", "old: 1.0 -> absent"]


def test_the_stacks_own_wheel_beats_a_newer_public_namesake_and_a_rebuild_is_noticed(world):
    toys.wheel(world.public.folder, "my-model", "9.0")
    world.lock('requirements = ["my_model"]').ok()
    toys.wheel(world.folder / "my dist", "my-model", "1.0")
    top = 'requirements = ["my_model"]\nwheels = ["my dist"]'
    world.lock(top).ok()
    assert (world.locked["my-model"].version, world.locked["my-model"].index) == ("1.0", "wheels")

    rebuilt = toys.wheel(world.folder / "my dist", "my-model", "1.0", {"my_model.py": "fixed = True"})
    assert world.lock(top, "", "--locked").rules == ["lock.stale"]
    world.lock(top).ok()
    assert world.locked["my-model"].sha256 == sha256(rebuilt)


def test_each_platform_has_its_own_entry(world):
    toys.wheel(world.public.folder, "arm-only", "1.0")
    top = "requirements = [\"arm-only; platform_machine == 'aarch64'\"]"
    amd, arm = (world.lock(top, "", "--platform", arch).ok().json["packages"] for arch in ("amd64", "arm64"))
    assert set(arm) - set(amd) == {"arm-only"}
    world.lock(top, "", "--platform", "amd64", "--locked").ok()


def test_a_projects_requirements_and_build_tools_are_locked(world):
    for name in ("helper", "backend", "extra"):
        toys.wheel(world.public.folder, name, "1.0")
    pyproject = """
        build-system = {requires = ["backend", "torch"]}
        project = {name = "App", version = "0.1", dependencies = ["helper"], optional-dependencies.more = ["extra"]}
    """
    toys.write(world.folder / "app/pyproject.toml", pyproject)
    world.lock('projects = ["app"]\nrequirements = ["app[more]"]').ok()
    assert [(project.name, project.version) for project in world.target.projects] == [("app", "0.1")]
    assert {"helper", "extra"} <= world.locked.keys()
    assert [tool.name for tool in world.target.tools if tool.layer == "project-0"] == ["backend"]

    toys.write(world.folder / "app/pyproject.toml", pyproject.replace('"helper"', '"torch>=2.14"'))
    run = world.lock('projects = ["app"]')
    assert run.rules == ["lock.unsatisfiable"]
    assert "app" in run.json["findings"][0]["message"]


def test_a_project_that_is_none_or_leaves_its_folder_or_takes_a_pins_name_is_refused(world):
    toys.write(world.folder / "empty/README", "")
    assert world.lock('projects = ["empty"]').rules == ["project.invalid"]

    with tarfile.open(world.folder / "bad-1.0.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    assert "outside the destination" in world.lock('projects = ["bad-1.0.tar.gz"]').stderr

    toys.write(
        world.folder / "url/pyproject.toml",
        'project = {name = "a", version = "1", dependencies = ["m @ hg+https://m"]}',
    )
    assert world.lock('projects = ["url"]').rules == ["stack.requirement"]

    toys.write(world.folder / "fork/pyproject.toml", 'project = {name = "torch", version = "1"}')
    assert world.lock('projects = ["fork"]').rules == ["lock.project"]


@pytest.mark.parametrize("index", ["pytorch_cpu", "public"])
def test_a_dead_index_is_named_with_its_setting(world, index):
    world.configure(**{index: f"http://{CLOSED}/simple"})
    run = world.lock(env={"UV_HTTP_RETRIES": "0"})
    assert (run.status, run.rules) == (3, ["index.unreachable"])
    assert f"[indexes] {index.replace('_', '-')}" in run.stderr


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "pip.conf", "uv.toml"])
def test_pips_and_uvs_index_settings_are_honoured(world, tmp_path, setting):
    world.configure(public=None)
    env = {
        "pip.conf": {"PIP_CONFIG_FILE": toys.write(tmp_path / "pip.conf", f"[global]\nindex-url = {world.public.url}")},
        "uv.toml": {"UV_CONFIG_FILE": toys.write(tmp_path / "u.toml", f'index-url = "{world.public.url}"')},
    }.get(setting, {setting: world.public.url})
    world.lock(env=env).ok()
    assert world.locked["numpy"].sha256 == sha256(world.public.folder / "numpy-2.0-py3-none-any.whl")


def test_folders_of_wheels_serve_as_indexes(world):
    world.configure(public="public", pytorch_cpu="vendor")
    world.lock("", "", "--offline").ok()
    assert world.public.requests == world.vendor.requests == []
    assert world.locked["torch"].sha256 == sha256(world.vendor.folder / world.locked["torch"].file)


def test_an_https_index_with_its_own_authority_and_a_password_works_and_leaks_nothing(world, tmp_path):
    with Index(world.public.folder, tls=True, login="me:s3cret/@") as index:
        address = f"https://me:${{TOKEN}}@{index.address}/simple"
        world.configure(public=address, pytorch_cpu=address)
        untrusted = world.lock(env={"TOKEN": "s3cret/@"})
        world.configure(f'ca_bundle = "{index.ca_file}"', public=address, pytorch_cpu=address)
        unset, wrong, right = (world.lock(env={"TOKEN": token}) for token in (None, "s3cret-old", "s3cret/@"))
    assert (untrusted.status, unset.status, wrong.status, right.status) == (3, 2, 3, 0)
    assert "ca_bundle" in untrusted.stderr
    assert "password" in wrong.stderr
    kept = [path.read_bytes() for path in [tmp_path / "toy.lock", *world.kiln.home.rglob("*")] if path.is_file()]
    said = [(run.stdout + run.stderr).encode() for run in (untrusted, wrong, right)]
    assert not any(b"s3cret" in text for text in kept + said)


def test_an_http_proxy_carries_resolution_and_downloads(world):
    world.configure(public=f"http://{CLOSED}/simple", pytorch_cpu=f"http://{CLOSED}/simple")
    proxy = f"http://{world.public.address}"
    world.lock(env={"http_proxy": proxy, "HTTP_PROXY": proxy, "no_proxy": None, "NO_PROXY": None}).ok()
    assert world.public.downloads("torch")


def test_a_shipped_stacks_new_lock_goes_to_the_home(world, tmp_path):
    toys.wheel(world.vendor.folder, "torch", "2.13.0+cpu")
    shipped = location.beside(load("cpu").path)
    before = shipped.read_bytes()
    written = world.kiln.json("lock", "cpu", "--upgrade").ok().json["lock"]
    assert written.startswith(str(world.kiln.home))
    assert shipped.read_bytes() == before


@pytest.mark.parametrize("name", [name for name, path in vendor.all_stacks().items() if location.beside(path).exists()])
def test_committed_locks_match_their_stacks_and_hold_no_address(kiln, name):
    kiln("lock", name, "--locked", "--platform", "amd64").ok()
    assert "://" not in location.beside(load(name).path).read_text()


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [("format = 2", "format = 99", "file.format"), ('file = "torch', 'file = "../torch', "file.value")],
)
def test_a_lock_from_a_later_release_or_with_a_path_in_it_is_refused_and_kept(world, old, new, rule):
    world.lock().ok()
    path = world.folder / "toy.lock"
    edited = path.read_text().replace(old, new)
    path.write_text(edited)
    run = world.lock()
    assert (run.status, run.rules) == (2, [rule])
    assert path.read_text() == edited


def test_a_locked_release_stays_though_an_extra_index_has_it_for_another_python_alone(world, tmp_path):
    world.configure(public=None)
    with Index(tmp_path / "extra") as extra:
        other = toys.wheel(extra.folder, "lib", "1.0")
        other.rename(other.with_name("lib-1.0-cp39-cp39-manylinux_2_17_x86_64.whl"))
        env = {"PIP_INDEX_URL": world.public.url, "PIP_EXTRA_INDEX_URL": extra.url}
        toys.wheel(world.public.folder, "lib", "1.0")
        world.lock('requirements = ["lib"]', env=env).ok()
        toys.wheel(world.public.folder, "lib", "2.0")
        shutil.rmtree(world.kiln.home / "cache")
        world.lock('requirements = ["lib", "filelock"]', env=env).ok()
    assert world.locked["lib"].version == "1.0"
