import hashlib

import pytest

from support import toys
from support.model_hub import Hub

pytestmark = pytest.mark.slow

FILES = {"config.json": "{}", "model.safetensors": "weights", "pytorch_model.bin": "the same", "onnx/model.onnx": "too"}


@pytest.fixture
def hub(world):
    with Hub() as served:
        served.commit(FILES)
        world.kiln = world.kiln.using(**served.env(world.folder / "hf"))
        yield served


def test_a_model_stays_at_its_revision_until_it_is_upgraded(world, hub):
    first = hub.head
    assert "onnx/model.onnx, pytorch_model.bin" in world.lock('models.m = "team/toy"').ok().stderr
    (model,) = world.target.models
    assert (model.revision, [each.path for each in model.files]) == (first, ["config.json", "model.safetensors"])
    assert Hub.TOKEN not in (world.folder / "toy.lock").read_text()

    second = hub.commit(FILES | {"config.json": "[]"})
    world.lock('models.m = "team/toy"\nconstraints = ["numpy<9"]').ok()
    assert (world.target.models, len(hub.downloads)) == ([model], 2)
    world.lock('models.m = "team/toy"', "", "--upgrade").ok()
    assert world.target.models[0].revision == second
    world.lock(f'models.m = {{ source = "team/toy", revision = "{first}", files = ["onnx/*"] }}').ok()
    assert [each.path for each in world.target.models[0].files] == ["onnx/model.onnx"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ('models.m = "team/absent"', "model.unknown"),
        ('models.m = { source = "team/toy", files = ["x"] }', "model.empty"),
    ],
)
def test_a_model_that_cannot_be_had_leaves_no_lock(world, hub, line, rule):
    run = world.lock(line)
    assert (run.status, run.rules, (world.folder / "toy.lock").exists()) == (2, [rule], False)


def test_a_changed_folder_makes_the_lock_stale(world):
    toys.write(world.folder / "weights/.cache/token", "secret")
    weights = toys.write(world.folder / "weights/w.bin", "1")
    world.lock('models.m = "weights"').ok()
    assert [each.path for each in world.target.models[0].files] == ["w.bin"]
    assert str(world.folder) not in (world.folder / "toy.lock").read_text()
    weights.write_text("2")
    assert world.lock('models.m = "weights"', "", "--locked").rules == ["lock.stale"]


def test_the_clients_cache_is_used_only_where_the_hubs_hash_vouches_for_it(world, hub):
    hub.commit({"config.json": "{}", "edited.safetensors": "true", "sound.safetensors": "sound"})
    snapshot = world.folder / f"hf/hub/models--team--toy/snapshots/{hub.head}"
    for name, text in {"config.json": "[]", "edited.safetensors": "fake", "sound.safetensors": "sound"}.items():
        toys.write(snapshot / name, text)
    world.lock('models.m = "team/toy"').ok()
    hashes = [hashlib.sha256(data).hexdigest() for data in (b"{}", b"true", b"sound")]
    assert [each.sha256 for each in world.target.models[0].files] == hashes
    assert sorted(hub.downloads) == ["config.json", "edited.safetensors"]


def test_a_download_that_broke_off_goes_on_in_the_next_run(world, hub):
    hub.commit({"model.safetensors": "w" * 2**20})
    hub.breaks_off = True
    assert world.lock('models.m = "team/toy"').rules == ["model.fetch"]
    hub.breaks_off, hub.downloads[:], hub.ranges[:] = False, [], []
    world.lock('models.m = "team/toy"').ok()
    assert (len(hub.downloads), hub.ranges) == (1, [f"bytes={2**19}-"])


def test_a_mirror_that_lists_no_trees_serves_and_a_gated_model_names_its_licence(world, hub):
    hub.lists_trees, hub.is_gated = False, True
    assert "Accept its licence" in world.lock('models.m = "team/toy"').stderr
    hub.is_gated = False
    world.lock('models.m = "team/toy"').ok()
    assert len(world.target.models[0].files) == 2


def test_a_folder_with_damaged_weights_is_refused_and_the_lock_is_kept(world):
    weights = toys.write(world.folder / "weights/model.safetensors", b"\x02\0\0\0\0\0\0\0{}")
    world.lock('models.m = "weights"').ok()
    before = (world.folder / "toy.lock").read_text()
    for data, rule in ((weights.read_bytes()[:-1], "model.damaged"), (toys.LFS_POINTER, "files.lfs")):
        toys.write(weights, data)
        assert world.lock('models.m = "weights"').rules == [rule]
    assert (world.folder / "toy.lock").read_text() == before


def test_a_folder_with_more_files_than_a_lock_can_list_is_refused(world):
    for number in range(2600):
        toys.write(world.folder.joinpath("weights", *["d" * 250] * 13, str(number)), "")
    assert world.lock('models.m = "weights"').rules == ["lock.too-large"]
    assert not (world.folder / "toy.lock").exists()


def test_a_download_sends_no_token_that_the_hubs_client_would_withhold(world, hub):
    world.lock('models.m = { source = "team/toy", bake = false }').ok()
    for stored in world.kiln.home.glob("store/*/model-file"):
        stored.unlink()
    export = ("export", "models", world.folder / "toy.toml", "-o", world.folder / "models")
    # This hub serves only those who have its token.
    assert world.kiln.json(*export, env={"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}).rules == ["model.fetch"]
    world.kiln(*export).ok()
