"""Every id that kiln can print has an entry, and `kiln explain` finds it as it was printed."""

import ast
import re

import pytest

from kiln.explain import entries
from kiln.stack import vendor
from kiln.stack.ruleset import RuleSet
from support import toys
from support.runner import CHECKOUT

SELFTEST = CHECKOUT / "src/kiln_selftest"
TIERS = ("image", "host", "device", "serve")
DOTTED = re.compile(r"([a-z][a-z-]+)\.([a-z][a-z-]*)(\[.*)?")
TAKES_AN_ID = re.compile(r"\b(Refused|BadInput|Unavailable|Finding|progress\.warn|__init__)$")
FILE_ENDINGS = {"json", "toml", "tar", "lock", "html", "txt", "py", "sh", "md"}
# Keys of a stack, and modules, that are spelt like ids.
NOT_IDS = {"image.command", "image.entrypoint", "image.labels", "selftest.timeout", "serve.command", "serve.health"}
NOT_IDS |= {"stack.python", "warm.command"}
NOT_IDS |= set(re.findall(r'"--as-\w+": "(.*)"', (SELFTEST / "__main__.py").read_text()))


def texts(nodes):
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def ids_in(source, areas):
    """Those given to an error or a finding, and any other text that is spelt like an id of a known area."""
    nodes = list(ast.walk(ast.parse(source)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and TAKES_AN_ID.search(ast.unparse(node.func))]
    given = [call.args[ast.unparse(call.func) == "Finding" :][:1] for call in calls]
    spelt = filter(None, map(DOTTED.fullmatch, texts(nodes)))
    return {text for first in given for text in texts(first) if re.fullmatch("[a-z.-]+", text)} | {
        f"{each[1]}.{each[2]}" for each in spelt if each[1] in areas and each[2] not in FILE_ENDINGS
    }


@pytest.fixture(scope="module")
def explained():
    return {entry.id for entry in entries.everything()}


@pytest.fixture(scope="module")
def in_the_source(explained):
    areas = {name.partition(".")[0] for name in explained}
    files = [*(CHECKOUT / "src/kiln").rglob("*.py"), *SELFTEST.rglob("*.py")]
    return {name for path in files for name in ids_in(path.read_text(), areas)} - NOT_IDS


@pytest.mark.slow
def test_every_id_in_the_source_has_an_entry(explained, in_the_source):
    assert sorted(in_the_source - explained) == [], "add them to explain/findings.toml, or to reference/checks.md"


@pytest.mark.slow
def test_no_entry_outlives_its_finding(in_the_source):
    assert sorted({entry.id for entry in entries.findings()} - in_the_source) == []


def test_a_new_id_is_noticed_however_it_is_raised():
    source = """
raise BadInput("new.one", "text", "")
progress.warn("two", "text")
Finding("note", "new.three", "text")
rule = "lock.four" if stale else f"host.five[{name}]"
open("stack.json")
"""
    assert ids_in(source, {"lock", "host", "stack"}) == {"new.one", "two", "new.three", "lock.four", "host.five"}


def test_every_check_of_the_suites_has_an_entry(explained):
    def is_explained(folder, name):
        return any(f"{tier}.{name}" in explained for tier in ([folder] if folder in TIERS else TIERS))

    checks = [
        (path.parent.name, name.replace("_", "-"))
        for path in (SELFTEST / "suites").rglob("test_*.py")
        for name in re.findall(r"^def test_(\w+)", path.read_text(), re.MULTILINE)
    ]
    assert ("image", "pins") in checks
    assert [check for check in checks if not is_explained(*check)] == []


@pytest.mark.parametrize("name", vendor.names())
def test_every_rule_has_an_entry(explained, name):
    book = RuleSet.of(vendor.load(name))
    assert book.ids - explained == (set() if book.known else {book.unlisted_id})


def test_an_id_has_one_meaning():
    assert {entry.id for entry in entries.findings()} & {entry.id for entry in entries.checks()} == set()


@pytest.mark.parametrize(
    ("printed", "name", "says"),
    [
        ("lock.stale", "lock.stale", "has changed since the lock was written"),
        ("[Lock.Stale]", "lock.stale", "has changed since the lock was written"),
        ("stack.secret[env.TOKEN]", "stack.secret", "looks like a password"),
        ("[host.import[librosa]]", "host.import", "Passes when: the module imports"),
        ("serve.user.test_a.py::test_b[1]", "serve.user", "your own test of the image's server passes"),
        ("host.softmax", "host.softmax", "agree with references"),
        ("musa.mate-chip", "musa.mate-chip", "With `mate`, it requires `chip s5000`: MATE's kernels"),
        ("GHSA-aaaa-bbbb-cccc", "GHSA-aaaa-bbbb-cccc", "A known vulnerability"),
    ],
)
def test_it_takes_an_id_as_it_is_printed(kiln, printed, name, says):
    entry = kiln.json("explain", printed).ok().json["entries"][0]
    assert entry["id"] == name and says in entry["means"] and entry["fix"]


def test_a_misspelt_id_gets_the_nearest(kiln):
    result = kiln("explain", "lock.stael")
    assert result.status == 2 and "Did you mean `lock.stale`?" in result.stderr


def test_with_no_id_it_lists_them(kiln):
    assert {"usage", "image.pins", "ascend.unlisted"} <= set(kiln("explain").ok().stdout.split())


def test_it_explains_a_broken_site_file_beside_that_file(kiln, tmp_path):
    kiln = kiln.using(KILN_CONFIG=toys.write(tmp_path / "kiln.toml", "vendors = ["))
    (rule,) = kiln.json("list").rules
    assert "not valid TOML" in kiln("explain", rule).ok().stdout
