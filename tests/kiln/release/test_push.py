import json
import os
import signal

import pytest
import tomli
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from google.protobuf import json_format
from in_toto_attestation.predicates.provenance.v1 import provenance_pb2
from in_toto_attestation.v1 import statement_pb2
from in_toto_attestation.v1.statement import Statement

from kiln.release.journal import Journal
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import platforms
from support import registry, shipping, toys

pytestmark = pytest.mark.slow
OTHER_ARCH = next(each.arch for each in platforms.PLATFORMS if each != platforms.native())


def writes(served):
    return [path for method, path in served.requests() if method in ("PUT", "POST", "PATCH")]


@pytest.mark.extended
def test_a_signed_image_reaches_a_podman_node_with_its_evidence(lab, embedded_lab, images, secure, keys, tmp_path):
    toy = images.make(None)
    builder = shipping.at_site(lab, secure, tmp_path / "site.toml", signing_key=keys[0])
    assert builder.json("push", toy.id).rules == ["evidence.missing"]
    builder("test", toy.id).ok()
    run = builder.json("push", toy.id).ok()

    alias = f"{secure.host}/kiln/cpu:{toy.alias}"
    assert run.json["tags"] == [f"{secure.host}/{toy.name}", alias]
    assert secure.digest("kiln/cpu", toy.alias) == secure.digest("kiln/cpu", toy.tag) == run.json["digest"]
    assert writes(secure)[-1] == f"/v2/kiln/cpu/manifests/{toy.alias}"
    assert registry.PASSWORD not in run.stdout + run.stderr
    assert images.engine.image(toy.id).tags == [toy.name]
    assert shipping.cosign_accepts(secure, alias, keys[1])

    files = {name: data for name, (data,) in shipping.attached(secure, alias).items()}
    assert json.loads(files["report.json"])["image"] == toy.id
    assert tomli.loads(files["stack.lock"].decode())["targets"][0]["packages"][0]["name"] == "numpy"
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(files["sbom.cdx.json"].decode()) is None
    assert {each["purl"] for each in json.loads(files["sbom.cdx.json"])["components"] if "purl" in each} == {
        "pkg:deb/debian/g%2B%2B@4:12.2.0-3?arch=amd64&distro=debian-12",
        "pkg:deb/debian/libc6@2.36-9%2Bdeb12u1?arch=amd64&distro=debian-12",
        "pkg:pypi/numpy@2.0",
    }
    statement = json_format.Parse(files["provenance.json"], statement_pb2.Statement())
    Statement.copy_from_pb(statement).validate()
    assert f"sha256:{statement.subject[0].digest['sha256']}" == run.json["digest"]
    built = json_format.ParseDict(json.loads(files["provenance.json"])["predicate"], provenance_pb2.Provenance())
    assert [each.name for each in built.build_definition.resolved_dependencies] == [
        "base",
        "numpy-2.0-py3-none-any.whl",
    ]

    node = shipping.at_site(embedded_lab, secure, tmp_path / "node.toml", verify_key=keys[1])
    pulled = node.json("pull", f"cpu/{images.name}").ok().json
    assert (pulled["image"], pulled["signature_checked"]) == (toy.id, True)
    assert pulled["tags"] == [toy.name, f"kiln/cpu:{toy.alias}"]
    assert node.json("test", pulled["tags"][1]).ok().json["verdict"] == "verified"

    # From Podman, to another place in the registry: the image is the same, whoever packs its layers.
    node = shipping.at_site(embedded_lab, secure, tmp_path / "node.toml")
    node("push", toy.name, "--registry", f"{secure.host}/team/images").ok()
    assert secure.manifest("team/images/cpu", toy.alias)["config"]["digest"] == toy.id


def test_only_a_passing_report_of_that_very_image_lets_it_out(pusher, images, plain):
    toy, other = images.make("failed"), images.make("verified")
    assert pusher.json("push", toy.id).rules == ["evidence.failed"]
    toy.report_path(pusher).write_bytes(other.report_path(pusher).read_bytes())
    refused = pusher.json("push", toy.id)
    assert (refused.status, refused.rules) == (1, ["evidence.missing"])
    assert pusher.json("push", images.load([{"file": "text"}], {})).rules == ["image.foreign"]
    assert writes(plain) == []


def test_pushing_again_writes_nothing_and_an_immutable_tag_never_moves(pusher, images, plain):
    toy, other = images.make(), images.make()
    pusher("push", toy.id).ok()
    before = writes(plain)
    pusher("push", toy.id).ok()
    assert writes(plain) == before

    shipping.tool(plain, "oras", "tag", f"{plain.host}/{toy.name}", other.tag).check_returncode()
    assert pusher.json("push", other.id).rules == ["push.tag-taken"]
    assert plain.digest("kiln/cpu", other.tag) == plain.digest("kiln/cpu", toy.alias)


@pytest.mark.extended
def test_platforms_join_one_index_and_move_apart(lab, puller, images, plain, keys, tmp_path):
    pusher = shipping.at_site(lab, plain, tmp_path / "site.toml", signing_key=keys[0])
    native, foreign, newer = images.make(), images.make(arch=OTHER_ARCH), images.make()

    def held(alias):
        entries = plain.manifest("kiln/cpu", alias)["manifests"]
        return {each["platform"]["architecture"]: each["digest"] for each in entries}

    digests = [pusher.json("push", toy.id).ok().json["digest"] for toy in (native, foreign)]
    assert held(native.alias) == {platforms.native().arch: digests[0], OTHER_ARCH: digests[1]}
    assert shipping.cosign_accepts(plain, f"{plain.host}/kiln/cpu:{native.alias}", keys[1])
    first_index = plain.digest("kiln/cpu", native.alias)

    moved = pusher.json("push", newer.id).ok().json
    assert held(native.alias) == {platforms.native().arch: moved["digest"], OTHER_ARCH: digests[1]}
    assert puller.json("pull", f"cpu/{images.name}").ok().json["image"] == newer.id
    taken = puller.json("pull", f"cpu/{images.name}", "--platform", OTHER_ARCH).ok().json
    assert (taken["image"], taken["tags"]) == (foreign.id, [foreign.name])  # the alias stays on what runs there

    pusher("promote", f"{plain.host}/{native.name}").ok()
    assert plain.digest("kiln/cpu", native.alias) == first_index


@pytest.mark.extended
def test_a_push_killed_after_any_write_leaves_the_alias_whole(pusher, puller, images, plain, tmp_path):
    old, new = images.make(), images.make()
    before = pusher.json("push", old.id).ok().json["digest"]
    # Lets one write through, and then kills the kiln that asked for it.
    killer = f"""#!/bin/sh
    {shipping.helper("oras")} "$@" || exit
    case "$1 $2" in attach* | "manifest push") kill -9 $PPID ;; push*) mkdir {tmp_path}/once && kill -9 $PPID ;; esac
    exit 0
    """
    toys.write(tmp_path / "bin/oras", killer).chmod(0o755)
    doomed = pusher.using(PATH=f"{tmp_path}/bin:{pusher.env['PATH']}")

    kills = 0
    while plain.digest("kiln/cpu", old.alias) == before:
        if kills == 5:  # the history says that it moved, and it has not
            history = pusher.json("promote", "--history", f"{plain.host}/{old.name}").json["history"]
            assert [move["tag"] for move in history] == [old.tag]
            assert puller.json("pull", f"cpu/{images.name}").ok().json["image"] == old.id
        assert doomed("push", new.id).status == -signal.SIGKILL
        kills += 1
    assert kills == 6  # four documents, the history, the alias
    assert len(shipping.attached(plain, f"{plain.host}/kiln/cpu:{old.alias}")) == 4
    assert puller.json("pull", f"cpu/{images.name}").ok().json["image"] == new.id
    history = pusher.json("promote", "--history", f"{plain.host}/{old.name}").json["history"]
    assert [move["tag"] for move in history] == [new.tag, old.tag]


def test_tls_is_verified_unless_the_site_says_otherwise(lab, images, secure, plain, tmp_path):
    toy = images.make()
    user = shipping.at_site(lab, secure, tmp_path / "site.toml").using(KILN_CONFIG=os.devnull)
    for host in (
        secure.host,
        plain.host.replace("127.0.0.1", "0.0.0.0"),
    ):  # this machine, by a name that is not loopback's
        refused = user.json("push", toy.id, "--registry", host)
        assert (refused.status, refused.rules) == (3, ["registry.tls"])
    assert writes(secure) == writes(plain) == []

    site = toys.write(tmp_path / "lax.toml", f'insecure_registries = ["{secure.host}"]')
    user("push", toy.id, "--registry", secure.host, env={"KILN_CONFIG": site}).ok()


def test_a_credential_helper_logs_in(lab, images, secure, tmp_path):
    toy = images.make()
    user = shipping.at_site(lab, secure, tmp_path / "site.toml").using(DOCKER_CONFIG=tmp_path / "docker")
    refused = user.json("push", toy.id)
    assert (refused.status, refused.rules) == (3, ["registry.denied"])

    login = json.dumps({"ServerURL": secure.host, "Username": registry.USER, "Secret": registry.PASSWORD})
    toys.write(tmp_path / "bin/docker-credential-vault", f"#!/bin/sh\ncat >/dev/null; echo '{login}'").chmod(0o755)
    toys.write(tmp_path / "docker/config.json", json.dumps({"credHelpers": {secure.host: "vault"}}))
    user("push", toy.id, env={"PATH": f"{tmp_path}/bin:{user.env['PATH']}"}).ok()


def test_a_key_that_cannot_sign_is_found_before_the_upload(lab, images, plain, keys, tmp_path):
    toy = images.make()
    signer = shipping.at_site(lab, plain, tmp_path / "site.toml", signing_key=keys[0])
    assert signer.json("push", toy.id, env={"COSIGN_PASSWORD": "wrong"}).rules == ["signature.key"]
    keyless = shipping.at_site(lab, plain, tmp_path / "site.toml", verify_key=keys[1])
    assert keyless.json("push", toy.id).rules == ["signature.no-key"]
    assert writes(plain) == []


@pytest.mark.parametrize("named", ["https://host.test", "me:hunter2@host.test", "host.test/Team", "team", "a.test/b:1"])
def test_a_malformed_registry_is_bad_usage(kiln, named):
    run = kiln.json("push", "image", "--registry", named)
    assert (run.status, run.rules) == (2, ["registry.invalid"])
    assert "hunter2" not in run.stdout + run.stderr


def test_a_platform_that_is_added_meanwhile_is_kept(lab, pusher, images, plain, keys, tmp_path, monkeypatch):
    ours, theirs = images.make(), images.make(arch=OTHER_ARCH)
    other_machine = pusher.using(KILN_HOME=tmp_path / "other", DOCKER_HOST=images.engine.address)
    theirs.store_report(other_machine, "verified")
    announce, pending = Journal.announce, [theirs]

    def announce_and_be_overtaken(*arguments):
        announce(*arguments)
        if pending:
            other_machine("push", images.engine.image(pending.pop().id).id).ok()

    monkeypatch.setattr(Journal, "announce", announce_and_be_overtaken)
    shipping.publish(shipping.at_site(lab, plain, tmp_path / "signer.toml", signing_key=keys[0]), ours)
    assert len(plain.manifest("kiln/cpu", ours.alias)["manifests"]) == 2
    # Theirs is unsigned, so our key does not vouch for the index.
    assert not shipping.cosign_accepts(plain, f"{plain.host}/kiln/cpu:{ours.alias}", keys[1])


@pytest.mark.parametrize(("version", "used"), [("3.0.4", "host"), ("2.6.0", "private")])
def test_a_cosign_that_would_call_out_is_passed_over(tmp_path, monkeypatch, version, used):
    toys.write(tmp_path / "host/bin/cosign", f"#!/bin/sh\necho 'GitVersion:    v{version}'").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "host/bin"))
    monkeypatch.setattr(tools, "private_prefix", lambda *_: tmp_path / "private")
    assert tools.program("cosign", Site()) == tmp_path / used / "bin/cosign"


def test_a_plain_registry_on_loopback_needs_no_setting(lab, images, plain):
    toy = images.make()
    kiln = lab.using(PATH=shipping.path_with("oras"))
    pushed = kiln.json("push", toy.id, "--registry", plain.host).ok().json
    assert plain.digest(toy.repository, toy.alias) == pushed["digest"]
