import json

import pytest

from kiln.release import attestations
from support import hosts, shipping, toys
from support.engines import engine_of

pytestmark = pytest.mark.extended
S5000 = {"vendor": "musa", "chip": "s5000"}


def attach(served, toy, report, folder):
    """As anybody who can write to the registry could."""
    toys.write(folder / "report.json", json.dumps(report))
    words = ("attach", f"--artifact-type={attestations.REPORT}", f"{served.host}/{toy.name}", "report.json")
    shipping.tool(served, "oras", *words, cwd=folder).check_returncode()


def retag(served, toy, tag):
    shipping.tool(served, "oras", "tag", f"{served.host}/{toy.name}", tag).check_returncode()


def test_with_no_registry_it_says_that_none_is_published(kiln):
    run = kiln.json("pull")
    assert (run.status, run.rules) == (2, ["registry.unset"])
    assert "publishes no images" in run.stderr


def test_it_picks_by_vendor_chip_and_driver(pusher, puller, images, tmp_path):
    default = images.make(name="torch", vendor="cuda", chip="sm90", sdk="13.0")
    ampere = images.make(name="torch", vendor="cuda", chip="sm80", sdk="12.9")
    shipping.publish(pusher, default, ampere)

    def pull(name, *words, **card):
        return puller.json("pull", *words, env={"KILN_HOST_ROOT": hosts.nvidia(tmp_path / name, **card)})

    assert pull("hopper").ok().json["image"] == default.id
    caveat = pull("ampere", driver="570.86.10", capability="8.0").ok().json
    assert (caveat["image"], [each["rule"] for each in caveat["findings"]]) == (ampere.id, ["host.driver-version"])
    refused = pull("old", driver="570.86.10")
    assert (refused.status, refused.rules) == (1, ["host.driver-version"])
    assert pull("hopper", "kiln/cuda:torch-sm80").rules == ["image.chip"]
    absent = pull("turing", capability="7.5")
    assert (absent.status, absent.rules) == (3, ["pull.none"])
    assert "it has: torch-sm80, torch-sm90 [" in absent.stderr


def test_another_stack_of_the_vendor_stands_in_for_its_default(pusher, puller, images):
    older, server = (images.make(name=name, **S5000) for name in ("torch2.9", "vllm"))
    shipping.publish(pusher, server)
    assert puller.json("pull", "musa", "--chip", "s5000").rules == ["pull.none"]
    shipping.publish(pusher, older)
    assert puller.json("pull", "musa", "--chip", "s5000").ok().json["image"] == older.id


def test_a_candidate_needs_a_flag_and_a_verified_image_comes_first(pusher, puller, images, plain):
    candidate, verified = images.make("candidate", **S5000), images.make("verified", **S5000)
    words = ("pull", f"musa/{images.name}", "--chip", "s5000")
    assert pusher.json("push", candidate.id).ok().json["tags"][1].endswith("-candidate")
    refused = puller.json(*words)
    assert (refused.status, refused.rules) == (1, ["pull.candidate"])
    assert puller.json(*words, "--candidate").ok().json["tags"][1] == f"kiln/musa:{candidate.alias}-candidate"

    retag(plain, candidate, candidate.alias)  # a tag's name alone verifies nothing
    assert puller.json(*words, "--candidate").rules == ["evidence.mismatch"]
    shipping.publish(pusher, verified)
    assert puller.json(*words, "--candidate").ok().json["image"] == verified.id


def test_evidence_of_another_image_is_refused(pusher, puller, images, plain, tmp_path):
    tested, untested, other_stack = images.make(), images.make(None), images.make(name=f"{images.name}b")
    shipping.publish(pusher, tested, other_stack)
    shipping.engine_push(images.engine, untested, plain)
    retag(plain, untested, tested.alias)
    words = ("pull", f"cpu/{images.name}")
    assert puller.json(*words).rules == ["evidence.missing"]

    attach(plain, untested, json.loads(tested.report_path(pusher).read_text()), tmp_path)
    refused = puller.json(*words)
    assert (refused.status, refused.rules) == (1, ["evidence.mismatch"])
    retag(plain, other_stack, tested.alias)
    assert puller.json(*words).rules == ["evidence.mismatch"]
    with engine_of(puller) as engine:
        assert engine.image(untested.id) is engine.image(other_stack.id) is None

    retag(plain, tested, tested.alias)
    assert puller.json(*words).ok().json["image"] == tested.id


def test_a_site_with_a_key_takes_only_what_it_signed(lab, node, pusher, images, plain, keys, tmp_path):
    toy, unsigned = images.make("candidate", **S5000), images.make("verified", **S5000)
    shipping.at_site(lab, plain, tmp_path / "signer.toml", signing_key=keys[0])("push", toy.id).ok()
    words = ("pull", f"musa/{images.name}", "--chip", "s5000", "--candidate")

    _, wrong_key = shipping.key_pair(tmp_path / "other")
    refused = shipping.at_site(node, plain, tmp_path / "wrong.toml", verify_key=wrong_key).json(*words)
    assert (refused.status, refused.rules) == (1, ["signature.invalid"])

    strict = shipping.at_site(node, plain, tmp_path / "right.toml", verify_key=keys[1])
    attach(plain, toy, shipping.report("verified", image=toy.id), tmp_path)
    assert strict.json(*words).ok().json["verdict"] == "candidate"  # the unsigned verdict counts for nothing

    shipping.publish(pusher, unsigned)
    assert strict.json(*words).rules == ["signature.invalid"]
