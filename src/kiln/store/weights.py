"""What kiln knows of weights files: which of a repository's are second copies, and whether a folder's are whole."""

import json
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from kiln.util.errors import BadInput

_PICKLE = re.compile(r".*pytorch_model.*\.bin(\.index.*\.json)?|consolidated.*\.pth")
_OTHER_RUNTIME = re.compile(r".*\.(onnx|onnx[_.]data|h5|msgpack|ot|tflite|gguf|mlmodel)")
_OTHER_FOLDERS = ("onnx", "openvino", "coreml", "metal", "original", "runs")
_NOT_OF_THE_NAME = re.compile(r"pytorch_|-\d+-of-\d+|\.(safetensors|bin|pth|onnx\w*|gguf|index|json|\d+)\b")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".npz", ".gguf", ".onnx")
_MAX_HEADER = 100_000_000  # safetensors' own limit


def wanted(paths: list[str], patterns: list[str]) -> list[str]:
    """The files that match; with no patterns, all but second copies of the PyTorch weights in their folder."""
    if patterns:
        return [path for path in paths if any(fnmatch(path, pattern) for pattern in patterns)]
    safetensors, for_torch = defaultdict(set), defaultdict(set)
    for folder, name in map(posixpath.split, paths):
        if name.endswith(".safetensors"):
            safetensors[folder].add(_stem(name))
        if name.endswith(".safetensors") or _PICKLE.fullmatch(name):
            for_torch[folder].add(_stem(name))

    def is_needless(path: str) -> bool:
        (folder, name), parts = posixpath.split(path), path.split("/")
        if any(part in _OTHER_FOLDERS and for_torch["/".join(parts[:n])] for n, part in enumerate(parts[:-1])):
            return True
        if name.startswith("consolidated") and "model" in safetensors[folder]:  # Mistral's own layout
            return True
        if _PICKLE.fullmatch(name):
            return _stem(name) in safetensors[folder]
        if _OTHER_RUNTIME.fullmatch(name) and for_torch[folder]:
            # An ONNX file under a name of its own is a part of the model, as CosyVoice's campplus.onnx is.
            return ".onnx" not in name or "model" in name or _stem(name) in for_torch[folder]
        return path.startswith(".git")

    return [path for path in paths if not is_needless(path)]


def quantizations(paths: Collection[str]) -> set[str]:
    return {_stem(path) for path in paths if path.endswith(".gguf") and "mmproj" not in path}


def _stem(name: str) -> str:
    """The same for all shards of a set of weights, and for each format."""
    return _NOT_OF_THE_NAME.sub("", name)


def require_whole(files: Mapping[str, Path], origin: str = "") -> None:
    """Of a folder that the user filled: no hub's hash vouches for it."""
    for name, path in files.items():
        if name.endswith(_WEIGHTS):
            fault = _fault_of_weights(name, path)
        else:
            fault = _lacking_shards(name, files) if name.endswith(".index.json") else None
        if fault:
            subject = f"{name} from {origin}" if origin else path
            raise BadInput("model.damaged", f"{subject} {fault}", "Download or copy the model again.")


def _fault_of_weights(name: str, path: Path) -> str | None:
    """A format that kiln does not know passes."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(16)
        header = int.from_bytes(start[:8], "little")
        if size == 0:
            return "is empty"
        if start.lower().lstrip().startswith((b"<!doctype html", b"<html")):
            return "is a web page, not weights"
        if start.startswith(b"PK\x03\x04") and not zipfile.is_zipfile(path):  # as torch.save writes
            return "is cut short"
        if not name.endswith(".safetensors") or header > _MAX_HEADER:
            return None
        if size < 8 + header:
            return "is cut short"
        file.seek(8)
        try:
            tensors = json.loads(file.read(header))
            ends = [each["data_offsets"][1] for name, each in tensors.items() if name != "__metadata__"]
            needed = 8 + header + max(ends, default=0)
        except (ValueError, LookupError, TypeError, AttributeError):
            return "has a damaged header"
    return f"is cut short: it has {size} of {needed} bytes" if size < needed else None


def _lacking_shards(index: str, files: Mapping[str, Path]) -> str | None:
    """An index with none of its shards belongs to a format that was not downloaded."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        named = json.loads(files[index].read_bytes())["weight_map"].values()
        shards = {posixpath.join(posixpath.dirname(index), each) for each in named}
        if (lacking := shards - files.keys()) and lacking != shards:
            return f"names {min(lacking)}, which the model lacks"
    return None
