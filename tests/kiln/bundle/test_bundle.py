import hashlib
import json
import os
import tarfile

import pytest
from msgspec.structs import replace

from kiln.build import manifest
from kiln.bundle import installer, save, tar
from kiln.formats import lockfile
from kiln.util.errors import Refused
from support import shipping
from support.engines import build_untested, engine_of, session_of

pytestmark = pytest.mark.slow


def members(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.name != "SHA256"}


def seal(path, files):
    with tar.writing(path) as writer:
        for name, data in files.items():
            writer.add(name, data)
    return path


def test_no_byte_can_change_unnoticed(tmp_path):
    path = seal(tmp_path / "bundle.tar", {"a/file": b"text"})
    whole = path.read_bytes()
    with tar.reading(path) as reader:
        assert reader.read("a/file") == b"text"
    flips = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*flips, whole[:-1], whole[:512], whole + b"\0", b""):
        path.write_bytes(damaged)
        with pytest.raises(Refused, match="damaged"), tar.reading(path):
            pass


@pytest.mark.parametrize("name", ["../escape", "wheels/../../escape", "kiln/channel/../../../escape", "{tmp}/escape"])
def test_a_path_that_leaves_the_folder_is_refused(kiln, tmp_path, name):
    empty = {"bundle.json": b'{"images": []}'}
    assert kiln.json("load", seal(tmp_path / "fine.tar", empty)).rules == ["engine.missing"]  # it got that far
    run = kiln.json("load", seal(tmp_path / "bad.tar", empty | {name.format(tmp=tmp_path): b"text"}))
    assert (run.status, run.rules) == (1, ["bundle.unsafe-path"])
    assert not list(tmp_path.rglob("escape"))


def test_the_names_of_debians_files_are_taken(tmp_path):
    names = ["wheels/0/libssl3_3.0.20-1~deb12u2_amd64.deb", "wheels/0/g++_4%3a12.2.0-3_amd64.deb"]
    with tar.reading(seal(tmp_path / "bundle.tar", dict.fromkeys(names, b""))) as reader:
        assert reader.under("wheels") == names


def test_a_link_is_refused(tmp_path):
    link = tarfile.TarInfo("wheels/link")
    link.type, link.linkname = tarfile.SYMTYPE, "../.."
    with tar.writing(tmp_path / "bundle.tar") as writer:
        writer._write(link.tobuf())
    with pytest.raises(Refused, match="link"), tar.reading(tmp_path / "bundle.tar"):
        pass


def test_a_later_format_asks_for_an_upgrade(kiln, tmp_path):
    run = kiln.json("load", seal(tmp_path / "bundle.tar", {"bundle.json": b'{"format": 2}'}))
    assert (run.status, run.rules) == (2, ["file.format"])


def test_images_share_layers_and_arrive_with_their_evidence(lab, node, embedded_lab, images, tmp_path):
    old, new = images.make(), images.make()
    images.engine.tag(images.engine.image(new.id).id, f"kiln/cpu:{new.alias}")
    path = tmp_path / "bundle.tar"
    saved = lab.json("save", new.id, old.id, "-o", path).ok().json
    assert saved["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    assert os.listdir(tmp_path) == ["bundle.tar"]
    names = list(members(path))
    assert sum(name.startswith("blobs/") for name in names) == 5  # two configs, two own layers, one shared
    assert sum(name.startswith("evidence/") for name in names) == 8

    for site in (node, embedded_lab):
        loaded = site.json("load", path).ok().json["images"]
        assert [each["tags"] for each in loaded] == [[new.name, f"kiln/cpu:{new.alias}"], [old.name]]
        assert json.loads(new.report_path(site).read_text())["verdict"] == "verified"
    assert node.json("test", old.name).ok().json["verdict"] == "verified"

    embedded_lab("save", new.name, old.name, "-o", tmp_path / "again.tar").ok()
    assert members(tmp_path / "again.tar").keys() == set(names)


def test_a_damaged_or_altered_bundle_tags_nothing(lab, node, images, tmp_path):
    toy, other = images.make(), images.make()
    path = tmp_path / "bundle.tar"
    lab("save", toy.id, "-o", path).ok()
    files, data = members(path), bytearray(path.read_bytes())
    index = json.loads(files["bundle.json"])
    (entry,) = index["images"]

    data[len(data) // 2] ^= 1
    (tmp_path / "flipped.tar").write_bytes(data)
    refused = node.json("load", tmp_path / "flipped.tar")
    assert (refused.status, refused.rules) == (1, ["bundle.damaged"])

    claim = {"config": entry["config"], "layers": entry["layers"], "tags": ["kiln/cpu:torch-generic"]}
    alterations = [
        ({f"evidence/{toy.id[7:19]}/report.json": other.report_path(lab).read_bytes()}, "evidence.mismatch"),
        ({f"blobs/{entry['config']}": files[f"blobs/{entry['config']}"] + b" "}, "bundle.damaged"),
        ({f"blobs/{entry['layers'][1]}": files[f"blobs/{entry['layers'][0]}"]}, "engine.failed"),
        ({"bundle.json": json.dumps(index | {"inputs": [claim]}).encode()}, "bundle.damaged"),
        ({f"wheels/{'0' * 64}/a-1-py3-none-any.whl": b"other bytes"}, "bundle.damaged"),
    ]
    for changed, rule in alterations:
        assert node.json("load", seal(tmp_path / "altered.tar", files | changed)).rules == [rule]
    with engine_of(node) as engine:
        assert engine.image(toy.id) is None
    assert not list(node.home.glob("store/*/*"))
    node("load", seal(tmp_path / "resealed.tar", files)).ok()


def test_nothing_is_saved_without_a_report_or_without_its_inputs(lab, images, tmp_path):
    path = tmp_path / "bundle.tar"
    path.write_text("an earlier bundle")
    assert lab.json("save", images.make(None).id, "-o", path).rules == ["evidence.missing"]
    assert lab.json("save", images.make().id, "--inputs", "-o", path).rules == ["save.inputs"]
    assert path.read_text() == "an earlier bundle"


@pytest.mark.extended
def test_inputs_carry_a_registry_base_the_os_stage_and_the_wheels(
    pusher, node, images, plain, small_stack, tmp_path, monkeypatch
):
    monkeypatch.setattr(installer, "files", lambda *_: {})  # 220 MB; the heavy test installs it
    path = shipping.path_with("docker-buildx")
    with session_of(pusher.using(PATH=path)) as session:
        built, engine = build_untested(session, small_stack, locked=True), session.engine()
        images.made.append(built.id)
        shipping.Toy(engine.config_digest(built), "cpu", "").store_report(pusher, "verified")
        save.save(engine, [built.id], tmp_path / "bundle.tar", with_inputs=True)

    assert node.json("load", tmp_path / "bundle.tar").ok().json["inputs"]
    node("clean", "--store").ok()
    assert list(node.home.glob(f"store/*/{images.name}-1.0-*.whl"))
    asked = plain.requests()
    with session_of(node.using(PATH=path)) as session:
        session.site.offline = True
        rebuilt = build_untested(session, small_stack, locked=True)
    assert rebuilt.layers[:2] == built.layers[:2]  # the base and the OS stage
    assert plain.requests() == asked
    assert not list(node.home.glob("logs/os-*"))


@pytest.mark.extended
def test_a_bundle_whose_lock_named_no_debs_builds_on_its_os_stage(
    pusher, node, images, small_stack, tmp_path, monkeypatch
):
    """As releases that could leave the OS unlocked saved it."""
    monkeypatch.setattr(installer, "files", lambda *_: {})
    path, lock_file = shipping.path_with("docker-buildx"), small_stack.path.with_suffix(".lock")
    manifest_of = manifest.of
    with session_of(pusher.using(PATH=path)) as session, monkeypatch.context() as earlier:
        earlier.setattr(
            manifest, "of", lambda stack, target, *more: manifest_of(stack, replace(target, os=None), *more)
        )
        built, engine = build_untested(session, small_stack), session.engine()
        images.made.append(built.id)
        shipping.Toy(engine.config_digest(built), "cpu", "").store_report(pusher, "verified")
        save.save(engine, [built.id], tmp_path / "bundle.tar", with_inputs=True)
    lock = lockfile.read(lock_file)
    lockfile.write(lock_file, lock.with_target(replace(lock.targets[0], os=None)))
    stored = lock_file.read_text()
    assert node.json("build", small_stack.path, "--locked", "--offline").rules == ["lock.no-debs"]

    node("load", tmp_path / "bundle.tar").ok()
    with session_of(node.using(PATH=path)) as session:
        session.site.offline = True
        rebuilt = [build_untested(session, small_stack, locked=locked) for locked in (True, False)]
    assert [each.layers[:2] for each in rebuilt] == [built.layers[:2]] * 2
    assert lock_file.read_text() == stored
