"""Images as files: the archive that `docker save` writes and `docker load` reads, streamed both ways."""

import json
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, TypeVar

from kiln.engine.base import Engine, Image, fix_for
from kiln.engine.docker import error_in
from kiln.util.errors import Unavailable
from kiln.util.files import MIB

T = TypeVar("T")


def export(engine: Engine, images: Sequence[Image], take: Callable[[IO[bytes]], T]) -> list[tuple[T, list[T]]]:
    """Hand each file to `take` once, however many images share it. Returns each image's config and layers."""
    taken: dict[str, T] = {}
    links: dict[str, str] = {}
    listing = []
    names = [image.id for image in images]
    with engine.api.get(f"{engine.api.base_url}/images/get", params={"names": names}, stream=True) as response:
        if not response.ok:
            raise Unavailable("engine.failed", f"{engine} cannot export: {response.text}", fix_for(response.text))
        with tarfile.open(fileobj=response.raw, mode="r|", bufsize=MIB) as archive:
            for member in archive:
                if member.issym():  # a layer that appears twice
                    links[member.name] = posixpath.normpath(f"{posixpath.dirname(member.name)}/{member.linkname}")
                elif content := archive.extractfile(member):
                    if member.name == "manifest.json":
                        listing = json.load(content)
                    else:
                        taken[member.name] = take(content)
    return [(taken[each["Config"]], [taken[links.get(name, name)] for name in each["Layers"]]) for each in listing]


def load(
    engine: Engine, images: Sequence[tuple[str, list[str]]], files: Mapping[str, tuple[int, Callable[[], IO[bytes]]]]
) -> list[Image]:
    """Load images, untagged, from the names of their config and layers. `files` gives each one's size and opener."""
    listing = json.dumps([{"Config": config, "Layers": layers} for config, layers in images]).encode()

    def stream() -> Iterator[bytes]:
        yield from (header("manifest.json", len(listing)), listing + padding(len(listing)))
        for name, (size, opener) in files.items():
            yield header(name, size)
            with opener() as content:
                while block := content.read(MIB):
                    yield block
            yield padding(size)
        yield bytes(2 * tarfile.BLOCKSIZE)

    said = ""
    # An empty chunk would end the request.
    for event in engine.api.load_image(filter(None, stream())) or ():
        if cause := error_in(event):
            raise Unavailable("engine.failed", f"{engine} cannot load the images: {cause}", fix_for(cause))
        said += event.get("stream", "") + "\n"
    # With Docker's containerd store the id is not the config's digest, so only the engine can say what it is.
    return [*filter(None, map(engine.image, dict.fromkeys(re.findall(r"[0-9a-f]{64}", said))))]


def header(name: str, size: int) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf()


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)
