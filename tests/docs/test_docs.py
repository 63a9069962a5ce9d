"""The examples in the manual do what the pages say."""

import re
import subprocess

import pytest

from kiln.site import apt
from kiln.site.config import Site
from kiln.stack import vendor
from kiln.stack.load import load
from support import toys
from support.runner import CHECKOUT


def examples(page):
    return re.findall(r"```toml\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def china(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KILN_CONFIG", str(toys.write(tmp_path / "kiln.toml", examples("guides/mirrors.md")[1])))
    return Site.load()


@pytest.mark.parametrize("name", vendor.all_stacks())
def test_the_site_in_china_maps_every_source_of_every_stack(china, name):
    stack = load(name)
    assert china.mirrored(stack.base.image).startswith(tuple(china.settings.images.values()))
    assert {"public", *stack.vendor.indexes} <= set(china.settings.indexes)
    assert china.settings.conda_forge


@pytest.mark.parametrize("path", ["debian", "debian-security", "ubuntu/", "ubuntu-ports/", "repository/ubuntu2204/"])
def test_the_site_in_china_maps_each_apt_archive(china, tmp_path, path):
    script = toys.write(tmp_path / "mirrors.sed", apt.secrets(china)["kiln-apt-mirrors"])
    line = f"deb http://origin.invalid/{path} suite main"
    rewritten = subprocess.run(["sed", "-Ef", script], input=line, capture_output=True, text=True).stdout
    assert rewritten == f"deb {china.settings.apt[path.strip('/').split('/')[-1]]} suite main"


@pytest.mark.parametrize("example", [*examples("vendors/musa.md"), *examples("guides/serving.md")[1:]])
def test_an_example_stack_is_known_good(kiln, tmp_path, example):
    result = kiln.json("check", toys.write(tmp_path / "example.toml", example), "--platform=amd64").ok()
    assert result.json["findings"] == []


def test_the_example_vendor_lists_checks_and_renders(kiln, tmp_path):
    for example in examples("guides/vendors.md"):
        toys.write(tmp_path / example.split()[1], example)  # each starts with its file's name, as a comment
    kiln = kiln.using(KILN_CONFIG=tmp_path / "kiln.toml")
    assert "acme/torch" in kiln("list").ok().stdout
    assert kiln.json("check", "acme").ok().json["findings"] == []
    assert "BASE=registry.acme.example/sdk:1.0" in kiln("render", "acme").ok().stdout


def test_the_refusal_in_the_page_on_rules_is_the_real_one(kiln, tmp_path):
    said = kiln("check", toys.write(tmp_path / "example.toml", examples("concepts/rules.md")[0])).stderr
    shown = re.search(r"```\n(error.*?)```", (CHECKOUT / "docs/concepts/rules.md").read_text(), re.DOTALL)[1]
    assert " ".join(shown.split()) in " ".join(said.split())
