import pytest

from kiln.store import hub as hubs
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
    world.lock('models.m = "team/toy"').ok()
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


def test_a_model_for_another_runtime_alone_is_taken_whole():
    assert hubs.wanted(["config.json", "onnx/model.onnx"], []) == ["config.json", "onnx/model.onnx"]
