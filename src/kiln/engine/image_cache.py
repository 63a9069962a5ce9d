"""The images that this home has built: to skip a build that would change nothing, and to clean only our own."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from kiln.engine.base import Engine, Image
from kiln.util import home
from kiln.util.files import short_hash, write_atomically


class Entry(msgspec.Struct):
    image: str
    engine: str
    blobs: list[str] = msgspec.field(name="wheels", default_factory=list)  # the store's folders that it was built from


def record(engine: Engine, image: Image, key: str | None = None, blobs: Iterable[str] = ()) -> None:
    data = msgspec.json.encode(Entry(image.id, engine.identity, sorted(blobs)))
    # Always by id too, since a rebuild with no cache gives the same key another image.
    for name in filter(None, (short_hash(engine.identity, image.id), key)):
        write_atomically(home.folder("builds") / f"{name}.json", data)


def built(engine: Engine, key: str) -> Image | None:
    path = home.root() / "builds" / f"{key}.json"
    entry = _read(path)
    return engine.image(entry.image) if entry else None


def entries() -> Iterator[tuple[Path, Entry]]:
    for path in sorted(home.folder("builds").glob("*.json")):
        if entry := _read(path):
            yield path, entry


def _read(path: Path) -> Entry | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Entry)
    except (FileNotFoundError, msgspec.MsgspecError):
        return None
