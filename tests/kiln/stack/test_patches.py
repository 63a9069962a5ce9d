"""Patches as git writes them, read by kiln and applied by the script that runs in a build."""

import json
import os
import subprocess
import sys
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from kiln.stack import patches
from kiln.util import resources
from kiln.util.errors import BadInput
from support import toys
from support.sources import Repository

MODULE = "".join(f"line_{number} = {number}\n" for number in range(30))
BEFORE = {"tool/__init__.py": MODULE, "tool/old.py": "old = 1\n", "tool/größe.py": "a = 1\n", "tool/empty.py": ""}


@pytest.fixture
def site(tmp_path):
    with zipfile.ZipFile(toys.wheel(tmp_path, "tool", "1.0", BEFORE)) as wheel:
        wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


@pytest.fixture
def patch_for(tmp_path):
    """git's diff of a repository that keeps the package under src/. None deletes a file."""
    repository = Repository(tmp_path / "repository")
    repository.commit({f"src/{name}": text for name, text in BEFORE.items()} | {"tests/tool/old.py": "old = 1\n"})

    def make(changes):
        for name in (name for name, text in changes.items() if text is None):
            repository.git("rm", name)
        repository.commit({name: text for name, text in changes.items() if text is not None})
        repository.git("diff", "--no-renames", f"--output={tmp_path}/a.patch", "HEAD~")
        return patches.read(tmp_path / "a.patch")

    return make


def apply(folders, *listed):
    listing = toys.write(folders[0].parent / "patches.json", json.dumps({"tool": listed}))
    environment = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONUTF8": "1"}
    command = [sys.executable, "-BS", resources.SCRIPTS / "patch.py", listing]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr.strip()


def modules(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.py")}


def test_files_are_changed_added_and_deleted_and_the_record_follows(site, patch_for):
    after = {
        "tool/größe.py": "a = 2\n",
        "tool/sub/new.py": "new = 1\n",
        "tool/__init__.py": MODULE.replace("= 2", "= 0"),
    }
    gone = {"src/tool/old.py": None, "src/tool/empty.py": None}
    assert apply([site], patch_for({f"src/{name}": text for name, text in after.items()} | gone)) == ""
    assert modules(site) == after
    rows = (line.split(",") for line in (site / "tool-1.0.dist-info/RECORD").read_text().splitlines())
    sizes = {name: int(size) for name, _, size in rows if name.endswith(".py")}
    assert sizes == {name: len(text) for name, text in after.items()}


def test_a_change_to_the_tests_is_not_taken_for_one_to_a_namesake_in_the_package(site, patch_for):
    assert apply([site], patch_for({"tests/tool/old.py": "old = 2\n", "src/tool/größe.py": "a = 2\n"})) == ""
    assert modules(site) == BEFORE | {"tool/größe.py": "a = 2\n"}


def test_a_hunk_may_have_moved_but_applies_only_once(site, patch_for):
    patch = patch_for({"src/tool/__init__.py": MODULE.replace("= 15", "= 0")})
    toys.write(site / "tool/__init__.py", f"added = 1\n{MODULE}")
    assert apply([site], patch) == ""
    assert modules(site)["tool/__init__.py"] == f"added = 1\n{MODULE.replace('= 15', '= 0')}"
    assert apply([site], patch).endswith("does not apply: its change is there already")


def test_a_file_that_has_grown_is_not_deleted(site, patch_for):
    toys.write(site / "tool/old.py", "old = 1\nnewer = 2\n")
    assert "has more lines than the patch knows of" in apply([site], patch_for({"src/tool/old.py": None}))
    assert (site / "tool/old.py").exists()


def test_an_editable_package_is_patched_where_it_lies(site, patch_for, tmp_path):
    tree = toys.write(tmp_path / "a tree/src/tool/old.py", "old = 1\n").parents[2]
    origin = {"url": tree.as_uri(), "dir_info": {"editable": True}}
    toys.write(site / "tool-1.0.dist-info/direct_url.json", json.dumps(origin))
    assert apply([site], patch_for({"src/tool/old.py": "old = 2\n"})) == ""
    assert modules(tree) == {"src/tool/old.py": "old = 2\n"}


def test_a_package_with_no_record_is_refused(site, patch_for):
    (site / "tool-1.0.dist-info/RECORD").unlink()
    assert "tool has no RECORD" in apply([site], patch_for({"src/tool/old.py": "old = 2\n"}))


def test_only_the_patches_after_the_last_that_needs_a_build_wait_for_the_wheel(patch_for):
    first, compiled, last = map(
        patch_for, ({"src/tool/old.py": ""}, {"kernel.c": "int a;\n"}, {"src/tool/b.py": "b\n"})
    )
    assert patches.around_a_build([first, compiled, last]) == ([first, compiled], [last])


@pytest.mark.parametrize("text", ["", "some notes\n", "--- a/../a.py\n+++ b/../a.py\n@@ -1 +1 @@\n-a\n+b\n"])
def test_what_is_no_patch_of_the_package_is_refused(tmp_path, text):
    with pytest.raises(BadInput, match=r"a\.patch"):
        patches.read(toys.write(tmp_path / "a.patch", text))


def test_a_module_with_a_compiled_twin_is_refused(site, patch_for):
    toys.write(site / f"tool/old{EXTENSION_SUFFIXES[0]}", "")
    assert apply([site], patch_for({"src/tool/größe.py": "a = 2\n"})) == ""
    assert "old.py of tool is compiled into old." in apply([site], patch_for({"src/tool/old.py": "old = 2\n"}))


@pytest.mark.parametrize("after", ["  ", "\t", " \t2026-01-01", "    2026-01-01 10:00:00.000000000 +0000", " (new)"])
@pytest.mark.parametrize("name", ["tool/a.py", "tool/Makefile", "tool/my file.txt"])
def test_what_follows_the_path_in_a_header_is_passed_over(tmp_path, name, after):
    text = f"--- a/{name}{after}\n+++ b/{name}{after}\n@@ -1 +1 @@\n-a\n+b\n"
    for whole in (text, f"diff --git a/{name} b/{name} \n{text}"):
        assert [each["path"] for each in patches.read(toys.write(tmp_path / "a.patch", whole))["files"]] == [name]
