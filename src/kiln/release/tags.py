"""Tags in the engine: which ones a verdict earns, and where each alias has been."""

from __future__ import annotations

import time
from pathlib import Path

import msgspec

from kiln.engine.base import Engine, Image
from kiln.formats import verdicts
from kiln.formats.names import Names
from kiln.formats.reports import Verdict
from kiln.selftest import report_store
from kiln.util import home, progress, toml
from kiln.util.errors import BadInput
from kiln.util.files import short_hash, write_atomically

HISTORY_FORMAT = 1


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


def apply(engine: Engine, image: Image, verdict: Verdict, action: str, *, alias: bool = True) -> list[str]:
    """The immutable tag, then the verdict's alias. An image that last failed here loses its aliases instead."""
    names, digest = image.names, engine.config_digest(image)
    immutable = f"{names.repository}:{names.immutable(digest)}"
    tags = [immutable] if verdict in verdicts.PASSING else []
    with home.mutex("aliases"):
        held = [each for each in verdicts.PASSING if _holds(engine, image, f"{names.repository}:{names.alias(each)}")]
        if (tags or held) and not _holds(engine, image, immutable):
            engine.tag(image.id, immutable)  # also so that taking off its last alias does not delete it
        if report_store.has_failed(digest):
            for each in held:
                _withdraw(engine, image, f"{names.repository}:{names.alias(each)}")
            if tags:
                progress.report(report_store.failed_here(digest, immutable))
        elif tags and alias and _move(engine, image, name := f"{names.repository}:{names.alias(verdict)}", action):
            tags.append(name)
    return tags


def history(engine: Engine, alias: str) -> list[Move]:
    """The moves of an alias in this engine, oldest first."""
    path = _history_path(engine, alias)
    try:
        return History.parse(path.read_bytes(), path).moves
    except (FileNotFoundError, BadInput):  # a damaged record must not stop a build
        return []


def newest_alias(engine: Engine, names: Names) -> str | None:
    """Of a stack's two aliases, the one that moved last. Images carry no true date."""
    aliases = [f"{names.repository}:{names.alias(verdict)}" for verdict in ("verified", "candidate")]
    present = filter(engine.image, aliases)
    return max(present, key=lambda alias: [move.time for move in history(engine, alias)[-1:]], default=None)


def _holds(engine: Engine, image: Image, name: str) -> bool:
    holder = engine.image(name)
    return holder is not None and holder.id == image.id


def _withdraw(engine: Engine, image: Image, alias: str) -> None:
    engine.remove_image(alias)
    earlier = (engine.image(move.digest) for move in reversed(history(engine, alias)))
    sound = next((each for each in earlier if each and not report_store.has_failed(engine.config_digest(each))), None)
    if sound:
        fix = (
            f"To roll back: kiln promote {sound.names.repository}:{sound.names.immutable(engine.config_digest(sound))}"
        )
    else:
        fix = "No earlier image with that alias is left here. Fix the stack and build again, or pull an earlier tag."
    progress.warn("tag.withdrawn", f"{alias} was taken off {image.id[:19]}, which failed its self-test here", fix)


def _move(engine: Engine, image: Image, alias: str, action: str) -> bool:
    holder = engine.image(alias)
    if holder and holder.id == image.id:
        return True
    # An engine has one image to a tag, and what runs here must not give way to what cannot.
    if holder and holder.platform != image.platform and holder.platform == engine.platform:
        progress.warn("tag.platform", f"{alias} stays on its {holder.platform} image; only a registry holds both")
        return False
    engine.tag(image.id, alias)
    immutable = image.names.immutable(engine.config_digest(image))
    moves = [*history(engine, alias), Move.now(action, immutable, image.id, holder.id if holder else None)]
    write_atomically(_history_path(engine, alias), msgspec.json.encode(History(moves)))
    return True


def _history_path(engine: Engine, alias: str) -> Path:
    return home.root() / "history" / f"{short_hash(engine.identity, alias)}.json"
