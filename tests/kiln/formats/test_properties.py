import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiln.dockerfile import render
from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Lock, Package, Target
from kiln.stack.load import merge
from kiln.util import progress

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)

words = st.text("abc", min_size=1, max_size=2)
lists = st.lists(words, unique=True, max_size=3)
files = st.fixed_dictionaries(
    {},
    optional={"sdk": words, "apt": lists, "env": st.dictionaries(words, words), "paths": st.dictionaries(words, lists)},
)
one_line = st.text(st.characters(blacklist_categories=["Cc", "Cs"]) | st.sampled_from("\\\"'$ {}#"))


@seeded
@given(files, files, files)
def test_merging_is_associative_and_idempotent(first, second, third):
    assert merge(merge(first, second), third) == merge(first, merge(second, third))
    assert merge(merge(first, second), second) == merge(first, second)


@seeded
@given(files, files)
def test_merging_keeps_the_parents_lists_and_takes_the_childs_values(parent, child):
    merged = merge(parent, child)
    inherited = parent.get("apt", [])
    assert merged.get("apt", [])[: len(inherited)] == inherited
    assert set(merged.get("apt", [])) == {*inherited, *child.get("apt", [])}
    assert merged.get("env", {}) == parent.get("env", {}) | child.get("env", {})


@seeded
@given(one_line)
def test_quoting_leaves_nothing_for_a_dockerfile_to_interpret(text):
    body = re.fullmatch(r'"((?:[^"\\$]|\\["\\$])*)"', render.quoted(text))[1]
    assert re.sub(r"\\(.)", r"\1", body) == text


@seeded
@given(st.text("abz019:@%+-_.~!/[]#", min_size=1))
def test_no_password_in_an_address_is_shown(password):
    assert progress.redact(f"see https://me:{password}@host/x?token={password} now") == "see https://***@host/x?*** now"


packages = st.builds(
    Package, words, words, words.map("{}.whl".format), st.from_regex("[0-9a-f]{64}", fullmatch=True), one_line, words
)
bases = st.builds(Base, st.sampled_from(["registry", "local"]), words, env=st.dictionaries(one_line, st.text()))
targets = st.builds(
    Target, words, st.dictionaries(one_line, lists), bases, st.none() | words, packages=st.lists(packages, max_size=3)
)


@pytest.mark.slow
@seeded
@given(st.lists(targets, max_size=3))
def test_a_lock_reads_back_as_it_was_written(tmp_path_factory, entries):
    lock = Lock(lockfile.FORMAT)
    for target in entries:
        lock = lock.with_target(target)
        assert lock.target(target.platform, target.chip) == target
    path = tmp_path_factory.mktemp("lock") / "x.lock"
    lockfile.write(path, lock)
    assert lockfile.read(path) == lock
