from kiln.build.context import source_files
from kiln.build.plan import plan
from kiln.dockerfile import context
from kiln.formats.lockfile import Base, Project, Target
from kiln.stack.load import load
from kiln.util.digests import fingerprint
from support.toys import write


def test_a_tests_folder_brings_its_code_and_none_of_the_site(tmp_path):
    mine = tmp_path / "mine"
    for name in ("test_a.py", "kiln.toml", ".env", "venv/pyvenv.cfg", "../common/test_b.py", "../models/weights"):
        write(mine / name, "")
    for link, target in {"common": "../common", "models": "../models", "again": "."}.items():
        (mine / link).symlink_to(target)
    stack = load(str(write(mine / "stack.toml", 'extends = "cpu"\ntests = ["."]')))
    target = Target("linux/amd64", {}, Base("local", "2.36"))
    files = source_files(stack, target, plan(stack, target))
    sent = {name.removeprefix("record/tests/0-mine/") for name in files if name.startswith("record/tests/")}
    assert sent == {"test_a.py", "common/test_b.py", "stack.toml"}


def test_a_folder_is_brought_up_to_date_and_unchanged_files_are_left_alone(tmp_path):
    source, folder = write(tmp_path / "source", "old"), tmp_path / "context"
    context.write({"same": b"1", "copied": source, "gone/file": b"", "reshaped/file": b""}, folder)
    untouched = (folder / "same").stat()
    write(source, "new")
    context.write({"same": b"1", "copied": source, "reshaped": b"2"}, folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"same": "1", "copied": "new", "reshaped": "2"}
    assert (folder / "same").stat().st_mtime_ns == untouched.st_mtime_ns


def test_making_a_file_executable_changes_the_fingerprint(tmp_path):
    files = {"script": write(tmp_path / "script", "#!/bin/sh")}
    before = fingerprint(files)
    files["script"].chmod(0o600)
    assert fingerprint(files) == before  # a umask is not the image's business
    files["script"].chmod(0o700)
    assert fingerprint(files) != before


def test_a_project_leaves_its_secrets_out_of_the_context(tmp_path):
    for name in ("pyproject.toml", ".gitignore", ".env", ".env.local", "app/.netrc", ".ssh/id_rsa"):
        write(tmp_path / "mine" / name, "")
    stack = load(str(write(tmp_path / "stack.toml", 'extends = "cpu"\nprojects = ["mine"]')))
    target = Target("linux/amd64", {}, Base("local", "2.36"), projects=[Project("mine", "1")])
    files = source_files(stack, target, plan(stack, target))
    assert {name.partition("/source/")[2] for name in files} == {"", "pyproject.toml", ".gitignore"}
    assert str(tmp_path).encode() not in files["record/manifest.json"]
