"""Which files of a user's folder leave the host."""

import os

import pytest

from kiln.dockerfile import context
from kiln.stack import user_files
from kiln.stack.load import load
from kiln.util.digests import fingerprint
from kiln.util.errors import BadInput
from support.toys import LFS_POINTER, write

KINDS = {
    "files": lambda stack, folder: user_files.of_entry(stack, "/app"),
    "project": user_files.of_project,
    "model": lambda stack, folder: user_files.of_model(stack, stack.service.models["m"]),
    "tests": user_files.of_tests,
}
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "app/main.py", "").parent


def select(kind, folder, text=""):
    text = f'extends = "cpu"\nfiles."/app" = "{folder}"\nmodels.m = "{folder}"\n{text}'
    return KINDS[kind](load(str(write(folder.parent / "stack.toml", text))), folder)


@each_kind
def test_credentials_stay_behind_at_any_depth(kind, folder):
    for name in (".aws/credentials", ".envrc", ".npmrc", ".env.prod", ".docker/config.json", "id_rsa", ".git/config"):
        write(folder / name, "")
        write(folder / "deep" / name, "")
    assert {name for name, path in select(kind, folder).items() if path.is_file()} == {"main.py"}


@each_kind
def test_what_dockerignore_lists_stays_behind(kind, folder):
    write(folder / "credentials.json", "")
    assert "credentials.json" in select(kind, folder)
    write(folder / ".dockerignore", "credentials.json")
    assert set(select(kind, folder)) - {".dockerignore"} == {"main.py"}


@each_kind
def test_a_link_that_leaves_the_folder_is_refused_until_the_stack_names_its_target(kind, folder):
    (folder / "notes.txt").symlink_to(write(folder.parent / "private/token", "secret"))
    with pytest.raises(BadInput, match=r"notes.txt is a link to .*private/token, which is outside"):
        select(kind, folder)
    assert select(kind, folder, 'follow_links = ["private"]')["notes.txt"].read_text() == "secret"
    write(folder / ".dockerignore", "notes.txt")
    assert "notes.txt" not in select(kind, folder)


@each_kind
@pytest.mark.parametrize(("target", "cause"), [(".env", "is left out"), ("absent", "not exist"), ("a", "not exist")])
def test_a_link_to_nothing_or_to_what_is_left_out_is_refused(kind, folder, target, cause):
    write(folder / ".env", "")
    (folder / "a").symlink_to(target)
    with pytest.raises(BadInput, match=cause):
        select(kind, folder)


@each_kind
def test_a_name_that_is_not_utf8_is_named(kind, folder):
    write(folder / os.fsdecode(b"caf\xe9.txt"), "")
    with pytest.raises(BadInput, match=r"caf\\xe9.txt is not UTF-8"):
        select(kind, folder)
    write(folder / ".dockerignore", "caf?.txt")
    assert "main.py" in select(kind, folder)


def test_a_project_keeps_its_packages_data(folder):
    for name in ("pkg/static/.well-known/security.txt", "common/page.html", "README.md", "NOTES.md", ".idea/a.xml"):
        write(folder / name, "")
    write(folder.parent / ".dockerignore", "**/*.md")
    (folder / "pkg/templates").symlink_to("../common")
    (folder / "pkg/again").symlink_to("..")
    assert set(select("project", folder)) == {
        *("main.py", "README.md", "common/page.html"),
        *("pkg/static/.well-known/security.txt", "pkg/templates/page.html"),
    }


def test_a_project_that_is_ignored_whole_is_refused(folder):
    write(folder / "pyproject.toml", "")
    write(folder.parent / ".dockerignore", "app")
    with pytest.raises(BadInput, match=r"pyproject\.toml is needed"):
        select("project", folder)


def test_an_ignore_file_never_drops_a_test_or_a_model(folder):
    for name in ("unit/test_a.py", "unit/clip.wav", "unit/key.pem"):
        write(folder / name, "")
    write(folder.parent / ".dockerignore", "app\n**/unit\n**/*.pem")
    assert set(select("tests", folder)) == {"main.py", "unit/test_a.py", "unit/clip.wav"}
    assert "main.py" in select("model", folder)


def test_a_snapshot_in_the_hubs_cache_is_a_model_folder(tmp_path):
    write(tmp_path / "hub/models--team--toy/blobs/1f", "{}")
    (snapshot := tmp_path / "hub/models--team--toy/snapshots/abc").mkdir(parents=True)
    (snapshot / "config.json").symlink_to("../../blobs/1f")
    assert set(select("model", snapshot)) == {"config.json"}
    (snapshot / "token").symlink_to(write(tmp_path / "token", ""))
    with pytest.raises(BadInput, match="is outside"):
        select("model", snapshot)


def test_empty_folders_reach_the_context(folder, tmp_path):
    before = fingerprint(select("files", folder))
    (folder / "uploads/new").mkdir(parents=True)
    write(folder / "logs/old.log", "")
    write(folder / "data/big.csv", "")
    write(folder.parent / ".dockerignore", "app/logs/*\napp/data")
    found = select("files", folder)
    assert fingerprint(found) != before
    context.write(found, out := tmp_path / "context")
    assert {str(path.relative_to(out)) for path in out.rglob("*")} == {"main.py", "logs", "uploads", "uploads/new"}
    assert select("files", folder / "uploads/new") == {"": folder / "uploads/new"}


@each_kind
def test_a_git_lfs_pointer_is_refused(kind, folder):
    write(folder / "voice.bin", LFS_POINTER)
    with pytest.raises(BadInput, match=r"voice\.bin is a Git LFS pointer"):
        select(kind, folder)


@each_kind
def test_a_list_of_packages_stays_behind_only_if_it_spells_out_a_login(kind, folder):
    lines = "# as in https://user:password@host\n--extra-index-url https://me:${TOKEN}@example.com/simple"
    write(folder / "requirements.txt", lines)
    assert "requirements.txt" in select(kind, folder)
    write(folder / "requirements.txt", lines.replace("${TOKEN}", "hunter2"))
    assert "requirements.txt" not in select(kind, folder)


def test_a_project_whose_own_settings_spell_out_a_login_is_refused(folder):
    write(folder / "pyproject.toml", 'project.dependencies = ["a @ https://me:hunter2@example.com/a.zip"]')
    with pytest.raises(BadInput, match="a URL in it has a login"):
        select("project", folder)


def test_a_build_names_a_bad_link_before_it_locks_or_needs_an_engine(kiln, folder):
    (folder / "link").symlink_to("absent")
    stack = write(folder.parent / "stack.toml", 'extends = "cpu"\nfiles."/app" = "app"')
    assert kiln.json("build", stack).rules == ["files.link"]


def test_an_ignored_setup_cfg_is_missed_only_if_the_build_reads_it(folder):
    write(folder / ".dockerignore", "*\n!main.py")
    write(folder / "setup.cfg", "[flake8]\nmax-line-length = 88")
    assert list(select("project", folder)) == ["main.py"]
    write(folder / "setup.cfg", "[options]\ninstall_requires = soxr")
    with pytest.raises(BadInput, match="is needed to build"):
        select("project", folder)
