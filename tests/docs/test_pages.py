"""The manual's links lead somewhere, and its lists of commands, checks and files match the code."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest

from kiln.cli.parser import VERBS
from kiln.stack import devices, rule_schema, vendor
from support import toys
from support.runner import CHECKOUT

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", CHECKOUT / "SECURITY.md", CHECKOUT / "CHANGELOG.md"]
PAGES += sorted(DOCS.rglob("*.md"))
ARCHITECTURE = DOCS / "concepts/architecture.md"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    """As GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in links(page) if not resolves(link)]


def missing_paths(text):
    """Paths are from the top of the checkout, or from the folder that their section names."""
    missing, root = [], CHECKOUT
    for section in text.split("\n## "):
        if under := re.search(r"Paths in this section.* are under `(.*?)`", section):
            root = CHECKOUT / under[1]
        paths = re.findall(r"`([\w./]+(?:/|\.py|\.j2))`", section)
        missing += [path for path in paths if not ((root / path).exists() or (CHECKOUT / path).exists())]
    return missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_a_broken_link_or_path_is_noticed(tmp_path):
    page = toys.write(tmp_path / "a.md", "## The `b.c` key\n[1](#the-bc-key) [2](a.md#d) [3](e.md)")
    assert broken_links(page) == ["a.md#d", "e.md"]
    assert missing_paths("Paths in this section are under `src/kiln/`. `cli/run.py` `cli/walk.py`") == ["cli/walk.py"]


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {CHECKOUT / link.partition("#")[0] for link in links(PAGES[0])} == set()


def mkdocs(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.mark.slow
def test_the_site_builds_with_every_page_in_its_index_and_no_broken_link(tmp_path):
    built = mkdocs(CHECKOUT, tmp_path)
    assert built.returncode == 0, built.stderr
    assert "lock.stale" in (tmp_path / "search/search_index.json").read_text()


@pytest.mark.slow
def test_the_site_refuses_a_broken_link_and_a_page_that_the_index_lacks(tmp_path):
    toys.write(tmp_path / "docs/index.md", "# A\n[1](#absent) [2](../absent.md) [3](../mkdocs.yml)")
    toys.write(tmp_path / "docs/stray.md", "# B")
    shutil.copy(CHECKOUT / "mkdocs.yml", tmp_path)
    shutil.copy(DOCS / "hooks.py", tmp_path / "docs")
    built = mkdocs(tmp_path, tmp_path / "site")
    assert "Aborted with 3 warnings" in built.stdout + built.stderr
    assert all(name in built.stderr for name in ("#absent", "absent.md", "stray.md"))


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert path.read_text() == text, f"{path.name} is out of date: run .venv/bin/python docs/generate.py"


def test_the_architecture_names_only_paths_that_exist():
    assert missing_paths(prose(ARCHITECTURE)) == []


def test_contributing_names_only_paths_that_exist():
    assert [path for path in missing_paths(prose(PAGES[1])) if "NAME" not in path] == []


def test_the_architecture_has_every_package():
    packages = {f"{path.parent.name}/" for path in CHECKOUT.glob("src/kiln/*/__init__.py")}
    assert packages - set(re.findall(r"`(\w+/)`", prose(ARCHITECTURE))) == set()


@pytest.mark.parametrize("verb", VERBS)
def test_a_command_has_its_files_and_its_json_listed(verb):
    assert f"| `{verb}` | `cli/{verb}.py` | `" in prose(ARCHITECTURE)
    assert f"| `{verb}` |" in prose(DOCS / "reference/formats.md")


@pytest.mark.parametrize(
    ("page", "tables"),
    [
        ("vendor.md", [vendor.Vendor, vendor.Chip, devices.Devices, devices.Tool, devices.Runtime, devices.Part]),
        ("rules.md", [rule_schema.Rule, rule_schema.Pairing, rule_schema.KnownSet]),
    ],
)
def test_every_key_of_a_vendors_files_is_listed(page, tables):
    listed = set(re.findall(r"`(\w+)`", prose(DOCS / "reference" / page)))
    assert {key for table in tables for key in table.__struct_fields__} - listed == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_no_row_has_strayed_from_its_table(page):
    tables = re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE)
    assert [table for table in tables if "|---" not in table] == []
