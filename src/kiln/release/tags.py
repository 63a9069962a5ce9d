"""A tag is a claim: which ones a verdict earns, and where each alias has been."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from kiln.build.plan import LABEL
from kiln.engine.client import Engine, Image
from kiln.formats.reports import Report
from kiln.util import home, platforms, progress, toml
from kiln.util.errors import BadInput
from kiln.util.files import short_hash, write_atomically

NAMESPACE = "kiln"
HISTORY_FORMAT = 1


class Names(NamedTuple):
    """The names of one stack on one chip."""

    vendor: str
    name: str
    chip: str

    @classmethod
    def of(cls, image: Image) -> Names:
        return cls.of_labels(image.labels, (image.tags or [image.id])[0])

    @classmethod
    def of_labels(cls, labels: Mapping[str, str], image: str) -> Names:
        words = [labels.get(f"{LABEL}.{key}", "") for key in cls._fields]
        if not all(re.fullmatch(r"\w[\w.-]*", word, re.ASCII) for word in words):
            raise BadInput("image.foreign", f"{image} was not built by kiln", "Name an image from `kiln build`.")
        return cls(*words)

    @property
    def repository(self) -> str:
        return f"{NAMESPACE}/{self.vendor}"

    def immutable(self, digest: str) -> str:
        return f"{self.name}-{self.chip}-{digest.removeprefix('sha256:')[:12]}"

    def alias(self, verdict: str) -> str:
        return f"{self.name}-{self.chip}" + ("" if verdict == "verified" else "-candidate")


class Move(msgspec.Struct):
    time: str
    action: str  # the command that made it
    tag: str  # the immutable one
    digest: str
    previous: str | None

    @classmethod
    def now(cls, action: str, tag: str, digest: str, previous: str | None) -> Move:
        return cls(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), action, tag, digest, previous)


class History(msgspec.Struct):
    moves: list[Move]
    format: int = HISTORY_FORMAT

    @classmethod
    def parse(cls, data: bytes, origin: Path | str) -> History:
        try:
            toml.require_format(msgspec.json.decode(data, type=dict), HISTORY_FORMAT, origin)
            return msgspec.json.decode(data, type=cls)
        except msgspec.MsgspecError as error:
            raise BadInput("history.invalid", f"{origin} holds no history: {error}", "Delete it.") from error


def apply(engine: Engine, image: Image, report: Report, action: str = "build", *, alias: bool = True) -> list[str]:
    """The immutable tag, then the alias; none unless the report is whole and passing."""
    if report["verdict"] not in ("verified", "candidate"):
        return []
    names = Names.of(image)
    immutable = names.immutable(report["image"])
    tags = [f"{names.repository}:{immutable}"]
    with home.locked("aliases"):
        if not ((holder := engine.image(tags[0])) and holder.id == image.id):
            engine.tag(image.id, tags[0])
        name = f"{names.repository}:{names.alias(report['verdict'])}"
        if alias and _move(engine, image, name, action, immutable):
            tags.append(name)
    return tags


def history(engine: Engine, alias: str) -> list[Move]:
    """The moves of an alias in this engine, oldest first."""
    path = _history_path(engine, alias)
    try:
        return History.parse(path.read_bytes(), path).moves
    except (FileNotFoundError, BadInput):  # a damaged record must not stop a build
        return []


def _move(engine: Engine, image: Image, alias: str, action: str, immutable: str) -> bool:
    holder = engine.image(alias)
    if holder and holder.id == image.id:
        return True
    # An engine has one image to a tag, and what runs here must not give way to what cannot.
    if holder and holder.platform != image.platform and holder.platform == _platform_of(engine):
        progress.say(f"{alias} stays on its {holder.platform} image; a registry holds one for each platform")
        return False
    engine.tag(image.id, alias)
    moves = [*history(engine, alias), Move.now(action, immutable, image.id, holder.id if holder else None)]
    write_atomically(_history_path(engine, alias), msgspec.json.encode(History(moves)))
    return True


def _platform_of(engine: Engine) -> platforms.Platform:
    return platforms.parse(engine.api.version()["Arch"])


def _history_path(engine: Engine, alias: str) -> Path:
    return home.root() / "history" / f"{short_hash(engine.identity, alias)}.json"
