"""What can move, with the real resolver on loopback indexes and no engine."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from kiln.engine.session import open_session
from kiln.stack.load import load
from kiln.upgrade.cooldown import Cooldown
from kiln.upgrade.mixes import Entry, Mixes
from kiln.upgrade.search import Mix
from support import toys
from support.advisories import day
from support.model_hub import Hub
from support.runner import Kiln

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]

STATIC = '[project]\nname = "{name}"\nversion = "{version}"\n'


@pytest.fixture
def publish(world):
    def one(name, version, age=100, requires=()):
        file = toys.wheel(world.public.folder, name, version, requires=requires)
        world.public.uploaded[file.name] = None if age is None else f"{day(-age)}T00:00:00Z"

    return one


@pytest.fixture
def mixes(world):
    with open_session() as session:

        def of_lock(cooldown=None, followers=()):
            cooldown, stack = cooldown or Cooldown(7, []), load(str(world.folder / "toy.toml"))
            entries = [Entry(stack, world.target, session, cooldown)]
            return Mixes(entries + [Entry(*each, session, cooldown) for each in followers], [], move_models=False)

        yield of_lock


def moves(found):
    return {name: found.after[kind, name] for kind, name in found.moves}


def wheels(*names):
    return Mix(("wheel", name) for name in names)


def test_the_cooldown(world, publish, mixes):
    for name in ("ripe", "young", "undated", "vulnerable", "needy"):
        publish(name, "1")
    publish("fresh", "1")
    publish("fresh", "2", age=0)
    world.lock('requirements = ["ripe", "young", "undated", "vulnerable", "needy", "fresh"]').ok()
    for name, version, age in [("ripe", "2", 9), ("ripe", "3", 6), ("young", "2", 1), ("undated", "2", None)]:
        publish(name, version, age)
    for version in "234":
        publish("vulnerable", version, age=1)
    publish("needy", "2", requires=["added"])
    publish("added", "1", age=1)

    flaw = SimpleNamespace(ecosystem="PyPI", package="vulnerable", fixed="3", is_fixable=True)
    found = mixes(cooldown := Cooldown(7, [flaw]))
    assert moves(found) == {"ripe": "2", "undated": "2", "vulnerable": "3"}
    assert cooldown.waiting == {"ripe": ["3"], "young": ["2"], "vulnerable": ["4"], "added": ["1"]}
    assert cooldown.undated == {"undated"}
    assert found.targets(found.moves)[0].versions["torch"] == "2.13.1"
    assert moves(mixes(Cooldown(0, []))) == {"ripe": "3", "young": "2", "undated": "2", "vulnerable": "4", "needy": "2"}


def test_a_young_file_of_the_locked_release_moves_nothing_back(world, publish, mixes):
    for name, version in [("lib", "1"), ("lib", "2"), ("other", "1")]:
        publish(name, version)
    world.lock('requirements = ["lib", "other"]').ok()
    locked = world.locked["lib"]
    late = toys.wheel(world.folder, "lib", "2", {"lib.py": "rebuilt = True"})
    late = late.rename(world.public.folder / "lib-2-1-py3-none-any.whl")
    world.public.uploaded[late.name] = f"{day(-1)}T00:00:00Z"
    publish("other", "2")

    found = mixes(cooldown := Cooldown(7, []))
    assert (moves(found), cooldown.waiting) == ({"other": "2"}, {})
    assert locked in found.targets(found.moves)[0].packages


def test_a_mix_moves_its_own_names_alone_or_is_unknown(world, publish, mixes):
    for name in ("app", "core", "alone", "gone", "cmake"):
        publish(name, "5", requires=["core", "gone"] * (name == "app"))
    world.lock('requirements = ["app", "alone", "cmake"]').ok()
    for name in ("app", "core", "alone", "added", "cmake"):
        publish(name, "6", requires=["core>=6", "added"] * (name == "app"))

    found = mixes()
    assert found.moves == wheels("app", "core", "alone", "cmake")  # the last is a build tool too
    assert (found.needs(("wheel", "app")), found.needs(("wheel", "core"))) == (wheels("app", "core"), wheels("core"))
    assert found.targets(wheels("app")) is None
    (target,) = found.targets(wheels("app", "core"))
    assert [target.versions.get(name) for name in ("app", "core", "added", "alone", "gone")] == [*"6665", None]
    assert target.inputs == world.target.inputs


def test_other_entries_follow_or_hold_the_move(world, publish, mixes):
    for name in ("shared", "capped", "own"):
        publish(name, "1")
    world.lock('requirements = ["shared", "capped<2", "own"]').ok()
    follower = load(str(world.folder / "toy.toml")), replace(world.target, vendor="other")
    world.lock('requirements = ["shared", "capped"]').ok()
    for name in ("shared", "capped", "own"):
        publish(name, "2")

    found = mixes(followers=[follower])
    assert found.targets(wheels("shared", "capped")) is None
    _, other = found.targets(wheels("shared"))
    assert (other.vendor, [other.versions[name] for name in ("shared", "capped", "own")]) == ("other", [*"211"])


def test_a_branch_moves_to_its_last_commit_that_is_old_enough_and_a_tag_stays(world, mixes, tmp_path, monkeypatch):
    def git(name, *words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.run(command, cwd=tmp_path / name, check=True, capture_output=True, text=True).stdout.strip()

    def commit(name, version, age):
        toys.write(tmp_path / name / "pyproject.toml", STATIC.format(name=name, version=version))
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day(-age)}T00:00:00Z")
        for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", version], ["tag", "-f", "stable"]):
            git(name, *words)
        return git(name, "rev-parse", "HEAD")

    toys.wheel(world.public.folder, "setuptools", "80")
    toys.wheel(world.public.folder, "wheel", "1")
    for name in ("branch", "tagged"):
        commit(name, "1", 100)
    lines = [f"branch @ git+file://{tmp_path}/branch@main", f"tagged @ git+file://{tmp_path}/tagged@stable"]
    world.lock(f"requirements = {lines}").ok()
    ripe, head, _ = commit("branch", "2", 9), commit("branch", "3", 1), commit("tagged", "2", 9)

    found = mixes(cooldown := Cooldown(7, []))
    assert (moves(found), cooldown.waiting) == ({"branch": f"2 at {ripe[:12]}"}, {"branch": [head[:12]]})
    assert [each.commit for each in found.targets(found.moves)[0].sources if each.name == "branch"] == [ripe]


MOVES_OF_MODELS = """
from kiln.lock import location
with open_session() as session:
    stack = load("toy.toml")
    for days, judged in [(7, True), (1, False), (1, True)]:
        entry = Entry(stack, location.locked_target(stack), session, Cooldown(days, []))
        mixes = Mixes([entry], [], move_models=judged)
        print(mixes.targets(mixes.moves)[0].models[0].revision)
"""


def test_a_model_moves_once_it_is_old_enough_if_answers_can_judge_it(world):
    """In a process of its own, since the hub's client reads its address when it is imported."""
    imports = "".join(
        f"from {each.__module__} import {each.__name__}\n" for each in (open_session, load, Entry, Mixes, Cooldown)
    )
    with Hub() as hub:
        world.kiln = world.kiln.using(**hub.env(world.folder / "hf"))
        old = hub.commit({"config.json": "{}"})
        world.lock('models.m = "team/toy"').ok()
        new, hub.modified = hub.commit({"config.json": "[]"}), f"{day(-3)}T00:00:00.000Z"
        python = Kiln(world.kiln.env, world.folder, (sys.executable, "-c"))
        assert python(imports + MOVES_OF_MODELS).ok().stdout.split() == [old, old, new]
