"""Which saves `kiln dev` takes without a build."""

import pytest

from kiln.dev import sources
from kiln.stack.load import load
from support.toys import write

FILES = {"app/server.py": "", "app/fetch.py": "", "app/api.proto": "", "test_it.py": "", "lists/more.txt": "numpy"}


@pytest.fixture
def stack(toy_stack):
    text = 'files."/app" = "app"\ntests = ["test_it.py"]\nrequirement_files = ["lists/more.txt"]\n'
    return toy_stack(text, FILES)


def snapshot(stack):
    return sources.take(load(str(stack)))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("notes.md", set()),
        ("app/.env", set()),
        ("app/server.py", {"/app/server.py"}),
        ("test_it.py", {"/opt/kiln/tests/0-test_it.py"}),
        ("app/new.py", None),
        ("lists/more.txt", None),
    ],
)
def test_what_a_save_changes(stack, name, changes):
    before = snapshot(stack)
    write(stack.parent / name, "edited")
    assert snapshot(stack).changes_since(before) == changes


def test_a_requirements_file_in_another_folder_is_watched(stack):
    assert stack.parent / "lists/more.txt" in sources.watched(load(str(stack)))


def test_a_file_that_a_step_may_read_needs_a_build(stack):
    assert len(sources.live_files(snapshot(stack), None, None)) == 4
    stack.write_text(stack.read_text() + 'steps = [{ run = "python /app/fetch.py" }]')
    assert set(sources.live_files(snapshot(stack), None, None)) == {"/app/server.py", "/opt/kiln/tests/0-test_it.py"}


def test_a_stack_with_no_server_is_refused(kiln, stack):
    run = kiln.json("dev", stack)
    assert (run.status, run.rules) == (2, ["dev.no-server"])
