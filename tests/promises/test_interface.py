"""Programs written against a release keep working."""

import json
from pathlib import Path

import pytest

from promises import tour
from support import registry, shipping
from support.engines import engine_of
from support.runner import CHECKOUT


@pytest.fixture
def interface(release):
    return json.loads((release / "interface.json").read_text())


def lost(released, present):
    return {name: gone for name, words in released.items() if (gone := set(words) - set(present.get(name, ())))}


@pytest.mark.slow
def test_every_command_keeps_its_flags(kiln, interface):
    assert lost(interface["flags"], tour.flags(kiln)) == {}


def test_every_make_target_stays(interface):
    assert set(interface["make"]) - set(tour.make_targets(CHECKOUT)) == set()


def test_a_key_that_goes_is_noticed():
    before, after = (tour.keys_of({"images": [image]}) for image in ({"tags": [], "verdict": ""}, {"tags": []}))
    assert lost({"load": before}, {"load": after}) == {"load": {".images[].verdict"}}


@pytest.fixture(scope="module")
def answers(lab, cpu_image, tmp_path_factory):
    """With the newest stored lock, since --locked refuses one that names no debs."""
    folder, stack = tmp_path_factory.mktemp("tour"), max(Path(__file__).parent.glob("format-*/service/speech.toml"))
    with engine_of(lab) as engine, registry.serve(folder / "registry") as served:
        images, kiln = shipping.Images(lab, engine), shipping.at_site(lab, served, folder / "kiln.toml")
        yield tour.answers(kiln, images, folder, stack)
        images.remove(engine)


def test_every_command_keeps_its_status_and_json_keys(answers, interface):
    def part(runs, key):
        return {name: runs[name][key] for name in interface["answers"]}

    assert part(answers, "status") == part(interface["answers"], "status")
    assert lost(part(interface["answers"], "keys"), part(answers, "keys")) == {}
