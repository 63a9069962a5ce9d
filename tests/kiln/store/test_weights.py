import json
import zipfile

import pytest

from kiln.store import weights
from kiln.util.errors import BadInput
from support.toys import write

SHARDS = "model-00001-of-00002.safetensors model-00002-of-00002.safetensors model.safetensors.index.json"


@pytest.mark.parametrize(
    ("kept", "left"),
    [
        ("model.safetensors 2_Dense/pytorch_model.bin", "pytorch_model.bin onnx/model.onnx tf_model.h5 .gitattributes"),
        (SHARDS, "pytorch_model-00001-of-00003.bin pytorch_model.bin.index.json consolidated.safetensors"),
        (SHARDS, "metal/model.bin original/model.safetensors model.onnx"),
        ("consolidated.safetensors params.json", ""),
        ("pytorch_model.bin adapter_model.safetensors", "flax_model.msgpack"),
        ("llm.pt campplus.onnx speech_tokenizer_v2.onnx CosyVoice-BlankEN/model.safetensors", ""),
        ("encoder.safetensors vad.onnx", "encoder.onnx"),
        (
            "unet/diffusion_pytorch_model.safetensors vae/diffusion_pytorch_model.bin",
            "unet/diffusion_pytorch_model.bin",
        ),
        ("config.json onnx/model.onnx", ""),
    ],
)
def test_only_second_copies_of_a_folders_weights_are_left_out(kept, left):
    assert weights.wanted([*kept.split(), *left.split()], []) == kept.split()


def test_the_shards_of_a_gguf_model_count_as_one():
    assert len(weights.quantizations(["q4-00001-of-00002.gguf", "q4-00002-of-00002.gguf", "mmproj-f16.gguf"])) == 1
    assert len(weights.quantizations(["m.Q4_K_M.gguf", "m.Q8_0.gguf"])) == 2


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_weights_that_are_cut_anywhere_are_refused(tmp_path, name):
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode()
    path = write(tmp_path / name, len(header).to_bytes(8, "little") + header + bytes(16))
    if name.endswith(".bin"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", "weights")
    whole = path.read_bytes()
    weights.require_whole({name: path})
    for data in (b"<!DOCTYPE html><title>Sign in", b"", *(whole[:size] for size in range(4, len(whole)))):
        with pytest.raises(BadInput, match=name):
            weights.require_whole({name: write(path, data)})


def test_a_lacking_shard_is_named(tmp_path):
    texts = {"m.bin.index.json": '{"weight_map": {"a": "1.bin", "b": "2.bin"}}', "1.bin": "1", "2.bin": "2"}
    files = {name: write(tmp_path / name, text) for name, text in texts.items()}
    weights.require_whole(files)
    del files["2.bin"]
    with pytest.raises(BadInput, match=r"names 2\.bin"):
        weights.require_whole(files)
