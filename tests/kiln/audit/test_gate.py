"""No route to a tag or a registry gets round the audit. The images are toys that kiln did not build here, as bake's."""

import pytest

from support import shipping, toys
from support.advisories import CRITICAL, advisory, affected, export, unrelated

pytestmark = pytest.mark.slow

GATED = {"audit": {"fail_on": "high"}}
CLEAN = unrelated(), unrelated("Debian:12")
FLAW = advisory("TEST-1", affected("numpy", "0", "2.1"), cvss=CRITICAL)


@pytest.fixture
def kiln(lab, plain, tmp_path):
    runner = shipping.at_site(lab, plain, tmp_path / "site.toml", advisories="osv")
    return runner.using(PATH=shipping.path_with("oras", "cosign", "osv-scanner"))


def test_an_image_that_the_audit_stops_is_neither_pushed_nor_promoted(kiln, images, plain, tmp_path):
    toy = images.make(None, stack=GATED)
    export(tmp_path / "osv", *CLEAN, FLAW)
    tested = kiln.json("test", toy.id)
    assert (tested.status, tested.rules, tested.json["verdict"]) == (1, ["TEST-1", "audit.gate"], "failed")
    assert kiln.json("push", toy.id).rules == ["evidence.failed"]
    without_registry = kiln.using(KILN_CONFIG=toys.write(tmp_path / "local.toml", 'advisories = "osv"'))
    assert without_registry.json("promote", toy.id).rules == ["TEST-1", "audit.gate", "promote.unverified"]
    assert plain.digest(toy.repository, toy.tag) is None

    export(tmp_path / "osv", *CLEAN)
    checks = kiln.json("test", toy.id).ok().json["checks"]
    assert (checks[0]["id"], checks[0]["outcome"]) == ("audit.gate", "passed")
    kiln("push", toy.id).ok()


def test_a_report_without_the_audit_does_not_stand_for_it(kiln, images, tmp_path):
    export(tmp_path / "osv", *CLEAN, FLAW)
    toy = images.make("verified", stack=GATED)
    without_registry = kiln.using(KILN_CONFIG=toys.write(tmp_path / "local.toml", 'advisories = "osv"'))
    for words in (("push",), ("save", "-o", tmp_path / "a.tar")):
        assert kiln.json(*words, toy.id).rules == ["TEST-1", "audit.gate"]
    assert without_registry.json("promote", toy.id).rules == ["TEST-1", "audit.gate"]
    without_registry("promote", images.make("verified").id).ok()


def test_a_node_without_advisories_takes_the_images_own_earlier_audit(kiln, lab, images, tmp_path):
    toy = images.make(None, stack=GATED)
    unaudited = lab.json("test", toy.id)
    assert (unaudited.status, unaudited.rules[-1]) == (3, "audit.gate") and not toy.report_path(lab).exists()
    export(tmp_path / "osv", *CLEAN)
    audited = kiln.json("test", toy.id).ok().json["checks"][0]
    assert lab.json("test", toy.id).ok().json["checks"][0] == audited

    export(tmp_path / "osv", *CLEAN, FLAW)
    assert kiln("test", toy.id).status == 1
    assert lab("test", toy.id).status == 3
