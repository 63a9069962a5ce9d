"""A vendor that is defined wholly outside the package, in a folder that kiln.toml names."""

import pytest

from kiln.engine.base import Image
from kiln.host import image_needs
from support import hosts, toys
from support.fixtures.toy_stack import toy_wheels
from support.runner import CHECKOUT

VENDOR = """
title = "Acme"
default_stack = "torch"
default_chip = "a1"
chips.a1 = { description = "Acme A1", env = { ACME_CHIP = "a1" } }
indexes.pytorch-cpu = "https://download.pytorch.org/whl/cpu"

[defaults]
pin_index = { torch = "pytorch-cpu" }
selftest = { device = "cpu", programs = ["acme-smi"], imports = ["sqlite3"] }
"""
STACK = """
base = "docker.io/library/debian:bookworm-slim"
bootstrap = "bookworm"
python = "3.11"
apt = ["ca-certificates", "g++", "python3", "python3-dev"]
pins.torch = "2.13.0+cpu"
"""
PARTIAL = """{% extends "Dockerfile.j2" %}
{% block at_run_time %}
RUN ln -s /bin/true /usr/local/bin/acme-smi
{% endblock %}
"""


@pytest.fixture
def site(tmp_path):
    for name, text in {"vendor.toml": VENDOR, "torch.toml": STACK, "Dockerfile.j2": PARTIAL}.items():
        toys.write(tmp_path / "vendors/acme" / name, text)
    return {"KILN_CONFIG": toys.write(tmp_path / "site.toml", 'vendors = ["vendors"]')}


def test_it_lists_checks_and_renders_with_or_without_a_partial(kiln, site, tmp_path):
    assert kiln.json("check", "acme").rules == ["stack.unknown"]
    kiln = kiln.using(**site)
    assert "acme/torch" in [stack["id"] for stack in kiln.json("list").ok().json["stacks"]]
    assert kiln.json("check", toys.write(tmp_path / "mine.toml", 'extends = "acme"')).ok().json["stack"] == "acme/mine"
    assert "acme-smi" in kiln("render", "acme").ok().stdout
    (tmp_path / "vendors/acme/Dockerfile.j2").unlink()
    assert 'ACME_CHIP="a1"' in kiln("render", "acme").ok().stdout


@pytest.mark.extended
def test_it_builds_and_its_own_facts_reach_the_self_test(lab, toy_parent, site, tmp_path):
    toys.write(tmp_path / "vendors/acme/torch.toml", STACK + toy_wheels(toy_parent.with_name("wheels")))
    built = lab.json("build", "acme", env=site).ok()
    assert (built.json["verdict"], built.json["tags"][1]) == ("verified", "kiln/acme:torch-a1")
    assert "host.import[sqlite3]" in [check["id"] for check in built.json["report"]["checks"]]
    assert len(built.stderr.splitlines()) <= 25


def test_its_cards_are_found_from_its_own_data(kiln, site, tmp_path):
    musa = (CHECKOUT / "images/musa/devices.toml").read_text()
    toys.write(tmp_path / "vendors/acme/devices.toml", musa.replace("mp_31 =", "a1 ="))
    (stack,) = kiln.json("doctor", "acme", "--root", hosts.musa(tmp_path), env=site).ok().json["stacks"]
    assert (stack["chip"], stack["verdict"]) == ("a1", "fits")


def test_it_does_not_claim_foreign_cpu_images(site, monkeypatch):
    monkeypatch.setenv("KILN_CONFIG", str(site["KILN_CONFIG"]))
    assert image_needs.needs_of(Image("id", {"Architecture": "amd64"}), None).vendor == "cpu"


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("site.toml", 'vendors = ["vendors/acme"]', "above the vendor's own"),
        ("vendors/cpu/vendor.toml", VENDOR, "its name is taken"),
        ("vendors/acme/vendor.toml", VENDOR.replace('stack = "torch"', 'stack = "x"'), "no x.toml"),
        ("vendors/acme/vendor.toml", VENDOR.replace('chip = "a1"', 'chip = "x"'), "no chip `x`"),
        ("vendors/acme/torch.toml", 'extends = "cpu"', "a stack of another"),
        ("vendors/acme/Dockerfile.j2", "{{ nothing }}", "Dockerfile.j2: 'nothing' is undefined"),
    ],
)
def test_a_mistake_in_it_is_named(kiln, site, tmp_path, file, text, said):
    toys.write(tmp_path / file, text)
    run = kiln("render", "acme", env=site)
    assert run.status == 2
    assert said in run.stderr
