"""One stack, locked for two vendors."""

import pytest

from kiln.formats import lockfile
from support import toys
from support.model_hub import Hub

pytestmark = pytest.mark.slow

VENDOR = """
title = "Acme"
default_stack = "torch"
default_chip = "a1"
chips.a1 = { description = "Acme A1" }
indexes.pytorch-cpu = "https://vendor.invalid/"
defaults.pin_index = { torch = "pytorch-cpu" }
"""
STACK = 'base = "debian"\nbootstrap = "bookworm"\npython = "3.11"\npins.torch = "2.13.1"\nconstraints = ["held<2"]'
TOP = 'requirements = ["one", "held"]'


@pytest.fixture
def world(world):
    toys.write(world.folder / "vendors/acme/vendor.toml", VENDOR)
    toys.write(world.folder / "vendors/acme/torch.toml", STACK)
    world.configure('vendors = ["vendors"]')
    for name, version in (("one", "1"), ("held", "1"), ("held", "2")):
        toys.wheel(world.public.folder, name, version)
    return world


def entries(world):
    return lockfile.read(world.folder / "toy.lock").targets


def versions(world, name):
    return [each.versions[name] for each in entries(world)]


def test_a_later_vendor_takes_the_same_versions_and_an_upgrade_moves_both(world):
    with Hub() as hub:
        world.kiln, top = world.kiln.using(**hub.env(world.folder / "hf")), f'{TOP}\nmodels.m = "team/toy"'
        first = hub.commit({"config.json": "{}"})
        world.lock(top).ok()
        toys.wheel(world.public.folder, "one", "2")
        second = hub.commit({"config.json": "[]"})

        (difference,) = world.lock(top, "", "--vendor=acme").ok().json["differences"]
        assert (versions(world, "one"), versions(world, "held")) == (["1", "1"], ["2", "1"])
        assert [each.models[0].revision for each in entries(world)] == [first, first]
        assert (difference["name"], difference["reason"]) == ("held", "the stack for acme requires held<2")

        assert "follows" in world.lock(top, "", "--upgrade").ok().stderr
    assert (versions(world, "one"), versions(world, "held")) == (["2", "2"], ["2", "1"])
    assert [each.models[0].revision for each in entries(world)] == [second, second]
    world.lock(top, "", "--vendor=acme", "--locked").ok()


def test_a_version_that_has_to_move_goes_where_the_other_vendor_has_it(world):
    for flags in ([], ["--vendor=acme"]):
        world.lock(TOP, "", *flags).ok()
    toys.wheel(world.public.folder, "one", "2")
    world.lock(top := TOP.replace('"one"', '"one>1"')).ok()
    toys.wheel(world.public.folder, "one", "3")
    world.lock(top, "", "--vendor=acme").ok()
    assert versions(world, "one") == ["2", "2"]
