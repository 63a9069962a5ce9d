"""What is where in a bundle. docs/reference/formats.md describes it."""

import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kiln.bundle import tar
from kiln.formats.names import CACHE_REPOSITORY
from kiln.util import toml

FORMAT = 1
INDEX = "bundle.json"
WHEELS = "wheels"
CHANNEL = "kiln/channel"

Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
# A bundle names no tag that is a claim. Those follow from an image's labels and its report.
CacheTag = Annotated[str, Meta(pattern=rf"^{re.escape(CACHE_REPOSITORY)}/[a-z]+:\w[\w.-]*\Z")]


class Tested(Struct):
    config: Hash
    layers: list[Hash]
    name: str  # for people who read the index
    alias: bool  # whether it held its alias where it was saved


class Input(Struct):
    """A base or an OS stage."""

    config: Hash
    layers: list[Hash]
    tags: list[CacheTag]


class Index(Struct):
    images: list[Tested]
    inputs: list[Input] = []
    format: int = FORMAT


def blob(sha256: str) -> str:
    """A config or layer, named for the bytes that the engine exported. Layers are kept gzipped."""
    return f"blobs/{sha256}"


def document(config: str, file: str) -> str:
    return f"evidence/{config[:12]}/{file}"


def read_index(reader: tar.Reader) -> Index:
    data = reader.read(INDEX)
    try:
        toml.require_format(msgspec.json.decode(data, type=dict), FORMAT, reader.path)
        return msgspec.json.decode(data, type=Index)
    except msgspec.MsgspecError as error:
        raise tar.damaged(reader.path, f"{INDEX}: {error}") from error
