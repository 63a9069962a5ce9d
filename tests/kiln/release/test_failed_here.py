"""No alias stays on, or moves to, an image whose latest whole self-test here failed."""

import pytest

from kiln.release import tags
from kiln.util import progress

pytestmark = pytest.mark.slow


def holder(images, toy):
    found = images.engine.image(f"{toy.repository}:{toy.alias}")
    return found and images.engine.config_digest(found)


def test_a_failed_retest_takes_the_alias_off_and_says_how_to_roll_back(lab, images, monkeypatch):
    monkeypatch.setattr(progress, "reported", [])
    old, new = images.make(), images.make()
    for toy in (old, new):
        tags.apply(images.engine, images.engine.image(toy.id), "verified", "build")
    new.store_report(lab, "failed")
    assert tags.apply(images.engine, images.engine.image(new.id), "failed", "build") == []
    assert holder(images, new) is None and images.engine.image(new.name)

    (finding,) = progress.reported
    assert new.alias in finding.message and finding.fix.endswith(f"kiln promote {old.name}")
    lab("promote", old.name).ok()
    assert holder(images, old) == old.id

    warnings = [lab.json("run", toy.name, "--", "kiln-selftest").ok().json["findings"] for toy in (old, new)]
    assert [[finding["rule"] for finding in found] for found in warnings] == [[], ["image.failed-here"]]


@pytest.mark.parametrize("verb", ["pull", "load"])
def test_an_image_that_failed_here_arrives_without_an_alias(pusher, images, tmp_path, verb):
    toy = images.make()
    tags.apply(images.engine, images.engine.image(toy.id), "verified", "build")
    pusher(*{"pull": ["push", toy.id], "load": ["save", toy.id, "-o", tmp_path / "b.tar"]}[verb]).ok()
    toy.store_report(pusher, "failed")
    for expected in (["tag.withdrawn", "image.failed-here"], ["image.failed-here"]):
        arrived = pusher.json(verb, f"cpu/{images.name}" if verb == "pull" else tmp_path / "b.tar").ok().json
        assert [finding["rule"] for finding in arrived["findings"]] == expected
        assert arrived.get("images", [arrived])[0]["tags"] == [toy.name]
        assert holder(images, toy) is None
