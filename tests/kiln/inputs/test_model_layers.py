from kiln.dockerfile import model_layers
from support.every_kind import model

GB = 10**9


def test_each_large_file_lies_alone_and_the_small_ones_together():
    shards = [(f"{number}.safetensors", 5 * GB) for number in range(3)]
    layers = model_layers.of([model("m", ("a.json", 1), *shards, ("z.txt", 1)), model("mounted", *shards, baked=False)])
    assert [[each.path for each in layer.files] for layer in layers] == [
        *([name] for name, _ in shards),
        ["a.json", "z.txt"],
    ]


def test_many_shards_leave_room_for_the_other_layers():
    layers = model_layers.of([model("m", *((f"{number:03}", 2 * GB) for number in range(160)))])
    assert (len(layers), sum(layer.size for layer in layers)) == (40, 320 * GB)
