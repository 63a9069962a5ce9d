"""`kiln upgrade`, with a real engine, apt and self-test, on toy wheels and debs."""

import shutil

import pytest

from rehearsal.parts import apt_archive
from support import shipping, toys
from support.advisories import advisory, affected, export, unrelated
from support.fixtures.toy_stack import on_base
from support.index import Index

ARCHIVE = "https://vendor.invalid/apt"
TEST = """
import bad

def test_it():
    assert bad.__version__ == "1"
"""


def names(changes):
    return {each["name"]: (each["from"], each["to"]) for each in changes}


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as served:
        yield served


@pytest.fixture
def site(lab, index, tmp_path):
    """The toys are an extra index's, and the installer is still the public one's."""
    config = toys.write(tmp_path / "site.toml", f'advisories = "osv"\napt."{ARCHIVE}" = "http://{index.address}/apt"')
    export(tmp_path / "osv", advisory("TEST-1", affected("good", "0", "2")), unrelated("Debian:12"))
    return lab.using(KILN_CONFIG=config, PIP_EXTRA_INDEX_URL=index.url, PATH=shipping.path_with("osv-scanner"))


@pytest.mark.parametrize("flags", [["--cooldown=-1"], ["--summary=/"]])
def test_bad_usage_is_told_first(kiln, flags):
    assert kiln.json("upgrade", "cpu", *flags).rules == ["usage"]


def test_it_needs_a_current_lock(kiln, tmp_path):
    result = kiln.json("upgrade", toys.write(tmp_path / "a.toml", 'extends = "cpu"'))
    assert (result.rules, result.json["trials"]) == (["lock.missing"], 0)


def test_it_does_not_record_the_answers_that_are_to_judge_it(kiln, tmp_path):
    toys.write(tmp_path / "r.jsonl", '{"path": "/"}')
    keys = 'extends = "cpu"\nserve = { default = true, command = ["serve", "{port}"] }\nanswers.requests = "r.jsonl"'
    assert kiln.json("upgrade", toys.write(tmp_path / "a.toml", keys)).rules == ["answers.unrecorded"]


@pytest.mark.extended
def test_the_culprit_is_held_and_the_rest_moves(site, index, toy_stack, slim_base, tmp_path):
    for name in ("good", "bad"):
        toys.wheel(index.folder, name, "1")
    stack = toy_stack(
        on_base(slim_base) + 'requirements = ["good", "bad"]\ntests = ["test_it.py"]', {"test_it.py": TEST}
    )
    site("lock", stack).ok()
    for name in ("good", "bad"):
        toys.wheel(index.folder, name, "2")

    done = site.json("upgrade", stack, "--summary", tmp_path / "summary.md").ok()
    assert names(done.json["moved"]) == {"good": ("1", "2")}
    assert names(done.json["held"]) == {"bad": ("1", "2")} and "test_it" in done.json["held"][0]["reason"]
    summary = (tmp_path / "summary.md").read_text()
    assert "## Held" in summary and "| `TEST-1` | `good` |" in summary
    built = site.json("build", stack, "--locked").ok()
    assert built.json["report"]["environment"]["packages"]["bad"] == "1" and "passed on this host" in built.stderr


@pytest.mark.heavy
def test_a_deb_is_held_and_a_lock_that_fails_is_left_alone(site, index, toy_stack, os_stage, shelf, tmp_path):
    def publish(number):
        shutil.rmtree(index.folder / "apt", ignore_errors=True)
        apt_archive(
            index.folder / "apt", {f"{name}={number}": {f"/{name}": b"%d" % number} for name in ("tool", "other")}
        )

    def expecting(number):
        toys.write(tmp_path / "test_it.py", f"def test_it():\n    assert open('/tool').read() == '{number}'")

    base = shelf.layered(os_stage, f"echo 'deb [trusted=yes] {ARCHIVE}/ ./' >/etc/apt/sources.list")
    stack = toy_stack(f'base = "{base}"\napt = ["tool", "other"]\ntests = ["test_it.py"]')
    publish(1)
    expecting(1)
    site("lock", stack).ok()
    publish(2)
    done = site.json("upgrade", stack).ok().json
    assert (names(done["moved"]), names(done["held"])) == ({"other": ("1", "2")}, {"tool": ("1", "2")})

    lock = stack.with_suffix(".lock").read_bytes()
    expecting(3)
    refused = site.json("upgrade", stack)
    assert (refused.status, refused.rules[0]) == (1, "upgrade.baseline")
    assert stack.with_suffix(".lock").read_bytes() == lock
