"""From an image back to its source: the commit in its evidence, its labels, and the files that changed."""

import json
import subprocess

import pytest

from kiln.build import checkout
from kiln.stack.load import load
from support import shipping, toys
from support.engines import engine_of
from support.fixtures.toy_stack import on_base


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def commit_all(folder):
    for words in (["init"], ["add", "-A"], ["commit", "--allow-empty", "-m", "A change"]):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD").strip()


def test_the_commit_and_whether_the_tree_is_clean(tmp_path, monkeypatch):
    stack = load(str(toys.write(tmp_path / "svc/a.toml", 'extends = "cpu"')))
    assert checkout.of(stack) is None
    git(tmp_path, "init")
    assert checkout.of(stack) is None

    toys.write(tmp_path / ".gitignore", "ignored.toml\n")
    commit = commit_all(tmp_path)
    ignored = load(str(toys.write(tmp_path / "ignored.toml", 'extends = "cpu"')))
    assert not checkout.of(ignored).clean
    git(tmp_path, "config", "status.showUntrackedFiles", "no")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "of-a-hook"))
    assert checkout.of(stack) == checkout.Checkout(commit, True, "svc/a.toml")
    toys.write(tmp_path / "new.py", "")
    assert checkout.of(stack) == checkout.Checkout(commit, False, "svc/a.toml")
    assert checkout.of(load("cpu")) is None


@pytest.mark.parametrize(
    ("label", "rule"),
    [
        ("team", "usage"),
        ("io.torchkiln.vendor=musa", "usage"),
        ("a=b\nRUN x", "usage"),
        ("a=https://bob:hunter2@host", "stack.secret"),
    ],
)
def test_a_bad_label_is_refused(kiln, label, rule):
    assert kiln.json("build", "cpu", "--label", label).rules == [rule]


def test_diff_names_the_files_that_changed(kiln, tmp_path):
    for side, files in {"a": {"same": "", "edited": "1", "gone": ""}, "b": {"same": "", "edited": "2"}}.items():
        toys.write(tmp_path / side / "s.toml", 'extends = "cpu"\nfiles."/app" = "app"')
        for name, text in files.items():
            toys.write(tmp_path / side / "app/sub" / name, text)
    changes = kiln.json("diff", tmp_path / "a/s.toml", tmp_path / "b/s.toml").ok().json["changes"]["files"]
    assert [(each["name"], bool(each["new"])) for each in changes] == [
        ("/app", True),
        ("/app/sub/edited", True),
        ("/app/sub/gone", False),
    ]


@pytest.mark.extended
def test_the_evidence_names_the_commit_and_no_layer_does(lab, toy_stack, slim_base, plain, tmp_path_factory):
    kiln = shipping.at_site(lab, plain, tmp_path_factory.mktemp("site") / "site.toml")
    stack = toy_stack(on_base(slim_base))
    kiln("lock", stack).ok()
    audited = kiln.json("audit", stack)
    assert "audit.os-unlocked" not in audited.rules and "libc6" in [each["name"] for each in audited.json["unjudged"]]

    first_commit, first = commit_all(stack.parent), kiln.json("build", stack).ok().json
    assert first["report"]["source"] == {"commit": first_commit, "clean": True, "stack": stack.name}
    commit = commit_all(stack.parent)
    second = kiln.json("build", stack, "--label", f"revision={commit} $HOME").ok().json
    with engine_of(kiln) as engine:
        before, after = (engine.require_image(each["image"]) for each in (first, second))
    assert after.labels["revision"] == f"{commit} $HOME" and after.layers == before.layers

    assert kiln.json("test", after.id).ok().json["source"]["commit"] == commit
    evidence = shipping.attached(plain, kiln.json("push", after.id).ok().json["tags"][0])
    source = json.loads(evidence["provenance.json"][0])["predicate"]["buildDefinition"]["resolvedDependencies"][0]
    assert (source["digest"], source["annotations"]["clean"]) == ({"gitCommit": commit}, True)
