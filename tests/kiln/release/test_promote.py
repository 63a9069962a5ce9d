"""No card is involved: the host is a folder, and the vendor's runtime is plain runc under that name."""

import json
import os
import shutil
import signal
import time

import docker
import pytest

from support import hosts, shipping
from support.engines import engine_of
from support.runner import CACHE

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("cards")]
S5000 = {"vendor": "musa", "chip": "s5000"}


@pytest.fixture
def card(second_docker, tmp_path):
    """The variables under which the node seems to have an idle S5000."""
    address, folder = second_docker
    runc = shutil.which("runc") or next(CACHE.glob("debian-docker.io/usr/*bin/runc"))
    (folder / "daemon.json").write_text(json.dumps({"runtimes": {"mthreads": {"path": str(runc)}}}))
    os.kill(int((folder / "pid").read_text()), signal.SIGHUP)
    deadline = time.monotonic() + 60
    while "mthreads" not in docker.APIClient(address, version="auto").info()["Runtimes"]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    root = hosts.musa(tmp_path)
    shutil.rmtree(root / hosts.LIBRARIES)  # to mount them, Docker would make folders of their names on this machine
    return {"KILN_HOST_ROOT": root}


def test_a_card_gives_the_verified_alias_to_the_candidates_own_digest(lab, node, images, plain, keys, card, tmp_path):
    toy = images.make("candidate", **S5000)
    signing = {"signing_key": keys[0], "verify_key": keys[1]}
    pushed = shipping.at_site(lab, plain, tmp_path / "site.toml", **signing).json("push", toy.id).ok().json
    runner = shipping.at_site(node, plain, tmp_path / "node.toml", **signing)
    name = f"kiln/musa:{toy.alias}-candidate"

    without = runner.json("promote", name, env={"KILN_HOST_ROOT": hosts.plain(tmp_path / "bare")})
    assert (without.status, without.rules) == (3, ["host.no-card"])
    assert plain.digest("kiln/musa", toy.alias) is None

    promoted = runner.json("promote", name, env=card).ok().json
    assert (promoted["verdict"], promoted["report"]["host"]["cards"]) == ("verified", ["MTT S5000"])
    assert plain.digest("kiln/musa", toy.alias) == pushed["digest"]
    fresh = runner.using(KILN_HOME=tmp_path / "another")
    assert fresh.json("pull", f"musa/{images.name}", env=card).ok().json["verdict"] == "verified"


def test_a_failure_on_the_card_moves_nothing_and_warns_the_next_user(pusher, puller, images, plain, card):
    toy = images.make("candidate", on_card="failed", **S5000)
    candidate = pusher.json("push", toy.id).ok().json["tags"][1]
    failed = puller.json("promote", candidate, env=card)
    assert (failed.status, failed.rules) == (1, ["device.matmul", "promote.unverified"])
    assert plain.digest("kiln/musa", toy.alias) is None
    assert puller.json("pull", candidate, "--candidate").rules == ["evidence.failed"]


def test_rollback_restores_the_earlier_digest_with_no_engine_or_card(pusher, kiln, images, plain, tmp_path):
    first, second = images.make(**S5000), images.make(**S5000)
    digests = [pusher.json("push", toy.id).ok().json["digest"] for toy in (first, second)]
    assert plain.digest("kiln/musa", first.alias) == digests[1]

    laptop = shipping.at_site(kiln, plain, tmp_path / "laptop.toml")
    laptop("promote", f"{plain.host}/{first.name}").ok()
    assert plain.digest("kiln/musa", first.alias) == digests[0]
    history = laptop.json("promote", "--history", f"{plain.host}/kiln/musa:{first.alias}").ok().json["history"]
    assert [(move["action"], move["tag"], move["digest"]) for move in history] == [
        ("promote", first.tag, digests[0]),
        ("push", second.tag, digests[1]),
        ("push", first.tag, digests[0]),
    ]
    assert laptop.json("promote", f"{plain.host}/kiln/musa:{first.alias}-000000000000").rules == ["image.unknown"]


def test_a_site_with_no_registry_promotes_and_rolls_back_in_its_engine(node, card):
    with engine_of(node) as engine:
        images = shipping.Images(node, engine)
        first, second = images.make("candidate", **S5000), images.make("candidate", **S5000)
        alias = f"kiln/musa:{first.alias}"
        for toy in (first, second):
            assert node.json("promote", toy.id, env=card).ok().json["tags"] == [toy.name, alias]
        node("promote", first.name).ok()
        assert engine.image(alias).id == first.id
    history = node.json("promote", "--history", alias).ok().json["history"]
    assert [move["tag"] for move in history] == [first.tag, second.tag, first.tag]


def test_a_malformed_name_is_not_blamed_on_the_registry(pusher):
    run = pusher.json("promote", "kiln/Cpu:a/b")
    assert (run.status, run.rules) == (2, ["image.unknown"])


def test_a_push_does_not_take_a_capability_from_the_alias_unless_told(pusher, images, plain):
    first = pusher.json("push", images.make().id).ok().json
    lacking = {"missing": ["device.matmul"]}
    poorer = images.make(reported={"capabilities": lacking})
    assert pusher.json("push", poorer.id).rules == ["push.capability-lost"]
    assert plain.digest("kiln/cpu", poorer.alias) == first["digest"]
    pusher.json("promote", poorer.name).ok()
    assert plain.digest("kiln/cpu", poorer.alias) == plain.digest("kiln/cpu", poorer.tag)
    pusher.json("push", images.make(reported={"capabilities": lacking | {"accepted": ["device.matmul"]}}).id).ok()
