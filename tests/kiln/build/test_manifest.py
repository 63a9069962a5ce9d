"""What the build tells the self-test that the user asked for."""

import json

from kiln.build.context import source_files
from kiln.build.plan import plan
from kiln.formats.lockfile import Base, Target
from kiln.stack.load import load
from support.toys import write


def record(tmp_path, text):
    stack = load(str(write(tmp_path / "mine.toml", f'extends = "cpu"\n{text}')))
    target = Target("linux/amd64", {}, Base("local", "2.36"))
    files = source_files(stack, target, plan(stack, target))
    return json.loads(files["record/manifest.json"])["selftest"], files


def test_only_what_the_stack_names_for_this_image_is_asked_for(tmp_path):
    text = """requirements = ["Scikit_Learn[x]>1", "pywin32; sys_platform == 'win32'"]\npins.six = "1.16.0" """
    assert record(tmp_path, text)[0]["asked_for"] == ["scikit-learn", "six"]


def test_every_tests_entry_is_listed_and_no_test_is_dropped(tmp_path):
    for name in ("empty/.gitkeep", "smoke/build/test_a.py", "smoke/dist/big.whl", "common/deep/test_b.py"):
        write(tmp_path / name, "")
    (tmp_path / "smoke/linked").symlink_to("../common")
    selftest, files = record(tmp_path, 'tests = ["empty", "smoke"]')
    assert selftest["tests"] == ["0-empty", "1-smoke"]
    sent = {name.removeprefix("record/tests/") for name in files if name.startswith("record/tests/")}
    assert sent == {"1-smoke/build/test_a.py", "1-smoke/linked/deep/test_b.py"}


def test_the_variables_of_a_source_build_are_not_published(tmp_path):
    files = record(tmp_path, 'build.lib.env.FLAVOUR = "for-the-build-alone"\nenv.MODE = "for-the-image"')[1]
    assert b"for-the-image" in files["record/manifest.json"]
    assert b"for-the-build-alone" not in files["record/manifest.json"]
