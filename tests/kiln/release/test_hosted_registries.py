"""Registries that take less than the OCI's specification has, or that deny what they lack."""

import gzip
import json
import os
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest

from kiln.registry import cosign, manifests
from kiln.registry.manifests import Artifact
from kiln.registry.oras import Repository
from kiln.release import attestations
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import platforms
from kiln.util.errors import Unavailable
from support import registry, shipping, toys
from support.registry import Quirks

pytestmark = pytest.mark.extended
OTHER_ARCH = next(each.arch for each in platforms.PLATFORMS if each != platforms.native())
EMPTY = "application/vnd.oci.empty.v1+json"
MANIFESTS = "/(manifests|tags|referrers)/"  # Docker itself cannot push where an absent blob is denied
KINDS = {
    "no empty config": Quirks((EMPTY,), (403, "DENIED"), tokens=True),  # Alibaba's ACR
    "no index": Quirks((manifests.INDEX,)),  # Huawei's SWR
    "401 for a new repository": Quirks(absent=401, tokens=True),  # Quay
    "403 for an absent tag": Quirks(absent=403, hidden="/manifests/(?!sha256:)"),  # Artifactory
    "401 for any absent manifest": Quirks(absent=401, hidden=MANIFESTS, tokens=True),
    "nothing of the OCI's": Quirks((manifests.INDEX, manifests.MANIFEST)),
}
WORST = Quirks((manifests.INDEX, manifests.MANIFEST), absent=403, hidden="/", tokens=True)


@contextmanager
def repository_at(runner, served):
    with mock.patch.dict(os.environ, runner.env):
        yield Repository(f"{served.host}/kiln/cpu", Site.load())


def uploaded(images, served):
    toy = images.make(None)
    shipping.engine_push(images.engine, toy, served)
    return served.digest(toy.repository, toy.tag)


def report(text):
    return Artifact(attestations.REPORT, "report.json", text.encode())


def test_two_platforms_are_pushed_and_pulled_with_no_setting(lab, images, plain, tmp_path):
    quirks = Quirks((EMPTY, manifests.INDEX), (403, "DENIED"), absent=401, tokens=True)
    native, foreign = images.make(), images.make(arch=OTHER_ARCH)
    with registry.behind(plain, quirks) as hosted:
        kiln = shipping.at_site(lab, hosted, tmp_path / "site.toml")
        shipping.publish(kiln, native, foreign)
        images.engine.api.remove_image(images.engine.image(native.id).id, force=True)
        assert kiln.json("pull", f"cpu/{images.name}").ok().json["tags"][0] == native.name
    alias = plain.manifest("kiln/cpu", native.alias)
    assert (alias["mediaType"], len(alias["manifests"])) == (manifests.DOCKER_LIST, 2)


@pytest.mark.heavy
@pytest.mark.parametrize("quirks", [*KINDS.values(), replace(WORST, hidden=MANIFESTS)], ids=[*KINDS, "all at once"])
def test_a_signed_image_is_pushed_rolled_back_and_pulled(lab, node, images, plain, keys, tmp_path, quirks):
    old, foreign, new = images.make(), images.make(arch=OTHER_ARCH), images.make()
    with registry.behind(plain, quirks) as hosted:
        signer = shipping.at_site(lab, hosted, tmp_path / "site.toml", signing_key=keys[0], verify_key=keys[1])
        for toy in (old, foreign, new):
            signer("push", toy.id).ok()
        held = {tag: plain.digest("kiln/cpu", tag) for tag in plain.tags("kiln/cpu")}
        signer("push", new.id).ok()
        assert {tag: plain.digest("kiln/cpu", tag) for tag in plain.tags("kiln/cpu")} == held

        form = manifests.DOCKER_LIST if manifests.INDEX in quirks.refused else manifests.INDEX
        assert plain.manifest("kiln/cpu", old.alias)["mediaType"] == form

        name = f"{hosted.host}/{old.name}"
        signer("promote", name).ok()
        history = signer.json("promote", "--history", name).ok().json["history"]
        assert [move["tag"] for move in history] == [old.tag, new.tag, old.tag]
        strict = shipping.at_site(node, hosted, tmp_path / "node.toml", verify_key=keys[1])
        pulled = strict.json("pull", f"cpu/{images.name}").ok().json
        assert (pulled["tags"][0], pulled["signature_checked"]) == (old.name, True)
        assert "os_packages" not in strict.json("diff", name, f"{hosted.host}/{new.name}").ok().json["not_compared"]
        assert shipping.cosign_accepts(plain, f"{plain.host}/kiln/cpu:{old.alias}", keys[1])

        shipping.publish(shipping.at_site(lab, hosted, tmp_path / "unsigned.toml"), images.make())
        assert strict.json("pull", f"cpu/{images.name}").rules == ["signature.invalid"]


def test_a_signature_reaches_a_registry_that_cosign_cannot_write_to(lab, images, plain, keys, tmp_path):
    digest = uploaded(images, plain)
    with registry.behind(plain, WORST) as hosted:
        signer = shipping.at_site(lab, hosted, tmp_path / "site.toml", signing_key=keys[0], verify_key=keys[1])
        with repository_at(signer, hosted) as repository:
            assert not cosign.is_trusted(repository, digest)
            cosign.sign(repository, digest, [])
            assert cosign.is_trusted(repository, digest)


def test_an_image_is_signed_in_both_of_cosigns_formats_and_either_will_do(lab, images, plain, keys, tmp_path):
    digest = uploaded(images, plain)
    signer = shipping.at_site(lab, plain, tmp_path / "site.toml", signing_key=keys[0], verify_key=keys[1])
    with repository_at(signer, plain) as repository:
        cosign.sign(repository, digest, [])
        (first,) = plain.folder.glob("storage/**/tags/*.sig")
        first.rename(tmp_path / "gone")
        assert cosign.is_trusted(repository, digest)
    _, another = shipping.key_pair(tmp_path / "another")
    with repository_at(shipping.at_site(lab, plain, tmp_path / "site.toml", verify_key=another), plain) as repository:
        assert not cosign.is_trusted(repository, digest)


def test_an_attestation_by_the_key_is_no_signature(lab, images, plain, keys, tmp_path):
    digest = uploaded(images, plain)
    node = shipping.at_site(lab, plain, tmp_path / "site.toml", verify_key=keys[1])
    words = ["attest", f"--key={keys[0]}", "--yes", f"--predicate={toys.write(tmp_path / 'scan.json', '{}')}"]
    with repository_at(node, plain) as repository:
        local = ["--use-signing-config=false", "--tlog-upload=false", "--type=https://scanner.example/v1"]
        shipping.tool(plain, "cosign", *words, *local, repository.reference(digest)).check_returncode()
        assert not cosign.is_trusted(repository, digest)


@pytest.mark.parametrize(("version", "used"), [("3.1.2", "host"), ("4.0.0", "private")])
def test_a_cosign_that_may_not_read_the_first_format_is_passed_over(tmp_path, monkeypatch, version, used):
    toys.write(tmp_path / "host/bin/cosign", f"#!/bin/sh\necho 'GitVersion:    v{version}'").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "host/bin"))
    monkeypatch.setattr(tools, "private_prefix", lambda *_: tmp_path / "private")
    assert tools.program("cosign", Site()) == tmp_path / used / "bin/cosign"


def test_reports_in_both_forms_are_all_read_and_none_is_attached_twice(lab, images, plain, tmp_path):
    digest = uploaded(images, plain)
    for quirks, texts in ((Quirks(), "a"), (WORST, "abcb")):
        with (
            registry.behind(plain, quirks) as hosted,
            repository_at(shipping.at_site(lab, hosted, tmp_path / "site.toml"), hosted) as repository,
        ):
            for text in texts:
                repository.attach(report(text), digest)
            found = repository.referrers(digest, attestations.REPORT)
            assert [repository.blob(each.content["layers"][0]).decode() for each in found] == sorted(set(texts))


def test_a_number_that_another_machine_takes_meanwhile_is_left_to_it(lab, images, plain, tmp_path, monkeypatch):
    digest, upload, rival = uploaded(images, plain), Repository.upload, [manifests.as_image(report("theirs"))]

    def upload_and_be_overwritten(repository, manifest, tag, blobs):
        upload(repository, manifest, tag, blobs)
        if rival:
            upload(repository, rival[0][0], tag, rival.pop()[1])

    monkeypatch.setattr(Repository, "upload", upload_and_be_overwritten)
    with repository_at(shipping.at_site(lab, plain, tmp_path / "site.toml"), plain) as repository:
        repository.takes_artifacts = False
        repository.attach(report("ours"), digest)
        found = repository.referrers(digest, attestations.REPORT)
        assert [repository.blob(each.content["layers"][0]) for each in found] == [b"theirs", b"ours"]


def test_a_server_that_answers_tls_with_no_status_line_is_asked_by_http(lab, plain, tmp_path, monkeypatch):
    monkeypatch.delattr(registry._Proxy, "default_request_version")
    with (
        registry.behind(plain, Quirks()) as hosted,
        repository_at(shipping.at_site(lab, hosted, tmp_path / "site.toml"), hosted) as repository,
    ):
        assert repository.manifest("absent") is None


def test_a_layer_that_is_no_small_document_is_refused():
    layer = manifests.as_image(report("x" * 5000))[1][1]
    assert manifests.file_in(layer, 10000) == b"x" * 5000
    assert [manifests.file_in(each, 4000) for each in (layer, layer[:30], b"text", gzip.compress(b"text"))] == [
        None
    ] * 4


def test_a_real_denial_is_never_taken_for_absence(lab, images, plain, tmp_path):
    toy = images.make()
    shipping.publish(shipping.at_site(lab, plain, tmp_path / "site.toml"), toy)
    for denied in ("/v2/kiln/", f"/manifests/{toy.alias}$", "/manifests/sha256-[0-9a-f]+$"):
        with registry.behind(plain, replace(WORST, denied=denied)) as hosted:
            refused = shipping.at_site(lab, hosted, tmp_path / "site.toml").json("pull", f"cpu/{images.name}")
            assert (refused.status, refused.rules) == (3, ["registry.denied"]), denied
    with registry.behind(plain, WORST) as hosted:
        kiln = shipping.at_site(lab, hosted, tmp_path / "site.toml")
        assert kiln.json("pull", f"{hosted.host}/kiln/cpu:absent").rules == ["image.unknown"]
        assert kiln.json("push", toy.id, env={"DOCKER_CONFIG": tmp_path}).rules == ["registry.denied"]


def test_an_upload_logs_in_by_password_or_helper_over_tls(lab, secure, tmp_path):
    image, blobs = manifests.as_image(report("text"))
    login = json.dumps({"Username": registry.USER, "Secret": registry.PASSWORD})
    toys.write(tmp_path / "bin/docker-credential-vault", f"#!/bin/sh\ncat >/dev/null; echo '{login}'").chmod(0o755)
    user = shipping.at_site(lab, secure, tmp_path / "site.toml")

    def upload(tag, config):
        folder = toys.write(tmp_path / tag / "config.json", json.dumps(config)).parent
        with repository_at(
            user.using(DOCKER_CONFIG=folder, PATH=f"{tmp_path}/bin:{user.env['PATH']}"), secure
        ) as there:
            there.upload(image, tag, blobs)

    upload("password", json.loads((secure.folder / "docker/config.json").read_text()))
    upload("helper", {"credHelpers": {secure.host: "vault"}})
    for config, rule in (({}, "registry.denied"), ({"credsStore": "absent"}, "registry.credentials")):
        with pytest.raises(Unavailable) as refusal:
            upload("refused", config)
        assert refusal.value.rule == rule
    assert secure.tags("kiln/cpu") == ["helper", "password"]


def test_a_missing_credential_helper_is_named_and_does_not_stop_a_public_pull(lab, images, plain, secure, tmp_path):
    toy, unpushed = images.make(), images.make()
    kiln = shipping.at_site(lab, plain, tmp_path / "site.toml")
    shipping.publish(kiln, toy)
    images.engine.api.remove_image(images.engine.image(toy.id).id, force=True)
    broken = {"DOCKER_CONFIG": toys.write(tmp_path / "docker/config.json", '{"credsStore": "absent"}').parent}
    assert kiln.json("pull", f"cpu/{images.name}", env=broken).ok().json["tags"][0] == toy.name
    for user in (kiln, shipping.at_site(lab, secure, tmp_path / "secure.toml")):
        refused = user.json("push", unpushed.id, env=broken)
        assert (refused.status, refused.rules) == (3, ["registry.credentials"])
        assert "Install or repair docker-credential-absent" in refused.stderr
