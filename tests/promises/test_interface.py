"""Programs written against a release keep working."""

import json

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


def test_every_command_keeps_its_status_and_json_keys(lab, cpu_image, release, interface, tmp_path):
    with engine_of(lab) as engine, registry.serve(tmp_path / "registry") as served:
        images, kiln = shipping.Images(lab, engine), shipping.at_site(lab, served, tmp_path / "kiln.toml")
        answers = tour.answers(kiln, images, tmp_path, release / "service/speech.toml")
        images.remove(engine)

    def part(runs, key):
        return {name: runs[name][key] for name in interface["answers"]}

    assert part(answers, "status") == part(interface["answers"], "status")
    assert lost(part(interface["answers"], "keys"), part(answers, "keys")) == {}
