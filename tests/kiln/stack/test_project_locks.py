"""What a project's own lock comes to, for an image with Python 3.11 on amd64."""

import hashlib
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from kiln.stack import user_requirements
from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import BadInput
from support import sources, toys
from support.index import Index

PYLOCK = 'lock-version = "1.0"\ncreated-by = "test"\n'


def stack_with(folder, entry):
    text = f'extends = "cpu"\npython = "3.11"\nrequirement_files = [{entry}]'
    return load(str(toys.write(folder / "stack.toml", text)), platform=platforms.parse("amd64"))


def installed(folder, entry):
    stack = stack_with(folder, entry)
    return {f"{each.name}{each.specifier}" for each in stack.asks_for(stack.dependencies.requirements["user"])}


def pylock(folder, *packages, top=""):
    toys.write(folder / "pylock.toml", f"{PYLOCK}{top}\npackages = [{', '.join(packages)}]")
    return '"pylock.toml"'


def indexed(name, marker="os_name == 'posix'", hashes=f'sha256 = "{"0" * 64}"'):
    wheel = f'{{ url = "https://example.com/{name}-1-py3-none-any.whl", hashes = {{ {hashes} }} }}'
    return f'{{ name = "{name}", index = "https://a.example", marker = "{marker}", wheels = [{wheel}] }}'


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as served:
        for name in ("six", "fast", "devtool", "windows", "speedup", "unasked"):
            toys.wheel(served.folder, name, "1.0")
        needs = ["six", "windows ; sys_platform == 'win32'", "speedup ; extra == 'quick'", "unasked ; extra == 'other'"]
        toys.wheel(served.folder, "web", "1.0", requires=needs)
        yield served


def uv_lock(folder, index):
    options = ["--no-config", "--no-cache", f"--default-index={index.url}", f"--python={sys.executable}"]
    subprocess.run([find_uv_bin(), "lock", *options], cwd=folder, check=True, capture_output=True)


PYPROJECT = """
[project]
name = "mine"
version = "1"
requires-python = ">=3.10"
dependencies = ["Six >= 1, <2", "windows ; python_version < '3.11' or os_name == 'nt'"]
optional-dependencies.CPU = ["fast"]
"""


def test_pylock_markers_are_decided_for_the_default_groups_and_the_chosen_extras(tmp_path):
    markers = {
        "main": "'default' in dependency_groups",  # as PDM marks every entry
        "dev": "'dev' in dependency_groups",
        "plain": "'gpu' not in extras",
        "gpu": "'gpu' in extras and sys_platform == 'linux'",
        "either": "python_version >= '3.11' or 'gpu' in extras",
        "old": "'default' in dependency_groups and python_version < '3.11'",
    }
    pylock(tmp_path, *map(indexed, markers, markers.values()), top='default-groups = ["default"]\nextras = ["gpu"]')
    assert installed(tmp_path, '"pylock.toml"') == {"main==1", "plain==1", "either==1"}
    assert installed(tmp_path, '{ path = "pylock.toml", extras = ["gpu"] }') == {"main==1", "gpu==1", "either==1"}
    with pytest.raises(BadInput, match="has no extra `gpus`"):
        installed(tmp_path, '{ path = "pylock.toml", extras = ["gpus"] }')


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        (indexed("a", "'dev' in dependency_groups"), "installs nothing"),
        (indexed("a", hashes='sha512 = "0"'), "no sha256"),
    ],
)
def test_a_pylock_that_would_give_less_than_it_says_is_refused(tmp_path, package, cause):
    with pytest.raises(BadInput, match=cause):
        stack_with(tmp_path, pylock(tmp_path, package))


def test_a_pylock_of_a_later_version_is_refused(tmp_path):
    toys.write(tmp_path / "pylock.toml", PYLOCK.replace("1.0", "2.0") + "packages = []")
    with pytest.raises(BadInput, match=r"2\.0 is not supported"):
        stack_with(tmp_path, '"pylock.toml"')


@pytest.mark.parametrize(
    ("top", "fits"),
    [
        ('requires-python = ">=3.11.4"', True),
        ('requires-python = ">=3.12"', False),
        ("""environments = ["sys_platform == 'darwin'", "sys_platform == 'linux'"]""", True),
        ("""environments = ["sys_platform == 'darwin'"]""", False),
    ],
)
def test_a_pylock_must_fit_the_image(tmp_path, top, fits):
    findings = user_requirements.findings(stack_with(tmp_path, pylock(tmp_path, indexed("a"), top=top)))
    assert [each.rule for each in findings] == ([] if fits else ["stack.their-lock"])


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
@pytest.mark.parametrize("form", ["archive = {}", "wheels = [{}]", "sdist = {}"])
def test_a_local_file_is_taken_if_it_has_its_hash(tmp_path, form, algorithm):
    file = (toys.wheel if "wheels" in form else sources.sdist)(tmp_path / "my files", "ours", "1.0")
    digest = hashlib.new(algorithm, file.read_bytes()).hexdigest()
    table = f'{{ path = "my files/{file.name}", hashes.{algorithm} = "{digest}" }}'
    entry = pylock(tmp_path, f'{{ name = "ours", {form.format(table)} }}')
    found = stack_with(tmp_path, entry).dependencies
    assert (found.projects, found.wheels) == (([str(file)], []) if "archive" in form else ([], [str(file.parent)]))
    assert found.requirements["user"] == ([] if "archive" in form else ["ours==1.0"])
    file.write_bytes(b"another")
    with pytest.raises(BadInput, match=f"does not have the {algorithm}"):
        stack_with(tmp_path, entry)


def test_a_file_on_no_index_is_taken_from_its_url(tmp_path):
    tags = ["cp311-cp311-manylinux_2_28_x86_64", "cp312-cp312-manylinux_2_28_x86_64", "cp311-cp311-win_amd64"]
    urls = [f"https://example.com/ours-1-{tag}.whl" for tag in (*tags, "cp311-cp311-manylinux_2_28_aarch64")]
    public = f"https://example.com/packages/ab/cd/{'e' * 60}/six-1-py3-none-any.whl"

    def entry(name, urls):
        wheels = ", ".join(f'{{ url = "{url}", hashes.sha256 = "{"0" * 64}" }}' for url in urls)
        return f'{{ name = "{name}", wheels = [{wheels}] }}'

    stack = stack_with(tmp_path, pylock(tmp_path, entry("ours", urls), entry("six", [public])))
    assert [each.url for each in stack.dependencies.parsed.direct_urls] == urls[:1]
    assert "six==1" in stack.dependencies.requirements["user"]


@pytest.mark.parametrize("line", ["./{file} --hash=sha256:{hash}", "ours @ file://{folder}/{file}#sha256={hash}"])
def test_the_hash_of_a_local_sdist_in_a_requirements_file_is_checked(tmp_path, line):
    file = sources.sdist(tmp_path, "ours")
    toys.write(
        tmp_path / "r.txt",
        line.format(file=file.name, folder=tmp_path, hash=hashlib.sha256(file.read_bytes()).hexdigest()),
    )
    assert stack_with(tmp_path, '"r.txt"').dependencies.projects == [str(file)]
    file.write_bytes(b"another")
    with pytest.raises(BadInput, match="not the one given"):
        stack_with(tmp_path, '"r.txt"')


def test_a_requirements_file_by_url_is_refused_as_such(tmp_path):
    toys.write(tmp_path / "r.txt", "-r https://example.com/base.txt")
    with pytest.raises(BadInput, match="no requirements file from a URL"):
        stack_with(tmp_path, '"r.txt"')


@pytest.mark.slow
def test_a_uv_lock_gives_its_extras_and_is_refused_once_it_is_stale(tmp_path, index):
    toys.write(tmp_path / "pyproject.toml", PYPROJECT)
    uv_lock(tmp_path, index)
    assert installed(tmp_path, '"uv.lock"') == {"six==1.0"}
    entry = '{ path = "uv.lock", extras = ["cpu"] }'
    assert installed(tmp_path, entry) == {"six==1.0", "fast==1.0"}
    edits = {'["Six': '["web", "Six', "<2": "<3", '"Six >= 1, <2", ': "", "< '3.11'": "< '3.12'", '"fast"': '"fast[x]"'}
    for old, new in edits.items():
        toys.write(tmp_path / "pyproject.toml", PYPROJECT.replace(old, new))
        with pytest.raises(BadInput, match="no longer matches"):
            stack_with(tmp_path, entry)


@pytest.mark.slow
def test_a_uv_workspace_needs_its_member_named(tmp_path, index):
    repository = sources.Repository(tmp_path / "tool")
    repository.commit(sources.project("tool"), tag="v1.0")
    root = 'project = { name = "root", version = "1" }'
    toys.write(tmp_path / "pyproject.toml", f'{root}\ntool.uv.workspace.members = ["api", "other"]')
    toys.write(tmp_path / "other/pyproject.toml", PYPROJECT)
    member = '[project]\nname = "api"\nversion = "1"\ndependencies = ["fast", "tool"]\n'
    member += f'[tool.uv.sources]\ntool = {{ git = "{repository.folder.as_uri()}", tag = "v1.0" }}'
    toys.write(tmp_path / "api/pyproject.toml", member)
    uv_lock(tmp_path, index)
    entry = '{ path = "uv.lock", package = "api" }'
    assert installed(tmp_path, entry) == {"fast==1.0", "tool"}
    with pytest.raises(BadInput, match="root requires nothing"):
        stack_with(tmp_path, '"uv.lock"')
    toys.write(tmp_path / "api/pyproject.toml", member.replace("v1.0", "v2.0"))
    with pytest.raises(BadInput, match="tool changed"):
        stack_with(tmp_path, entry)


POETRY = """
[tool.poetry]
name = "mine"
version = "1"
description = ""
authors = []
source = [{{ name = "toys", url = "{url}" }}]
extras.cpu = ["fast"]
group.dev.dependencies.devtool = "*"

[tool.poetry.dependencies]
python = "^3.10"
web = {{ version = "^1.0", extras = ["quick"] }}
fast = {{ version = "*", optional = true }}
"""


@pytest.mark.extended
@pytest.mark.parametrize("release", ["poetry==1.8.5", "poetry>=2"])
def test_a_poetry_lock_keeps_its_versions_and_hashes(tmp_path, index, release):
    text = toys.write(tmp_path / "pyproject.toml", POETRY.format(url=index.url)).read_text()
    own = {"POETRY_CACHE_DIR": f"{tmp_path}/cache", "POETRY_VIRTUALENVS_CREATE": "0", "POETRY_KEYRING_ENABLED": "0"}
    command = [find_uv_bin(), "tool", "run", f"--python={sys.executable}", f"--from={release}", "poetry", "lock"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | own, check=True, capture_output=True)
    main = {"web==1.0", "six==1.0", "speedup==1.0"}
    assert installed(tmp_path, '"poetry.lock"') == main
    assert installed(tmp_path, '{ path = "poetry.lock", extras = ["cpu"] }') == {*main, "fast==1.0"}
    six = hashlib.sha256(next(index.folder.glob("six-*")).read_bytes()).hexdigest()
    assert stack_with(tmp_path, '"poetry.lock"').dependencies.hashes_of("six", "1.0") == {six}
    for edited in (text.replace("^1.0", "^2.0"), f'{text}added = "*"'):
        toys.write(tmp_path / "pyproject.toml", edited)
        with pytest.raises(BadInput, match="no longer matches"):
            stack_with(tmp_path, '"poetry.lock"')


def test_config_settings_on_a_line_go_to_that_packages_build(tmp_path):
    toys.write(tmp_path / "mine/pyproject.toml", 'project.name = "My_App"')
    lines = """Llama_Cpp==1 --config-settings="cmake.args=-DA=on -DB=off" -C b=2\n"""
    toys.write(tmp_path / "r.txt", f"{lines}-e ./mine --config-settings editable_mode=compat -Cc=3")
    found = stack_with(tmp_path, '"r.txt"').dependencies
    assert found.requirements["user"] == ["Llama_Cpp==1"]
    settings = {name: build.config_settings for name, build in found.builds.items()}
    assert settings == {"llama-cpp": ["cmake.args=-DA=on -DB=off", "b=2"], "my-app": ["c=3"]}
    toys.write(tmp_path / "r.txt", "git+https://example.com/a -C a=1")
    with pytest.raises(BadInput, match="cannot tell which package"):
        stack_with(tmp_path, '"r.txt"')
