"""Writing tested images to one bundle, and on request everything that it takes to rebuild them."""

import gzip
import hashlib
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from kiln.base import select
from kiln.bundle import installer, members, tar
from kiln.engine import archive, container
from kiln.engine.base import Engine, Image
from kiln.formats.artifact import Artifact
from kiln.formats.names import CACHE_REPOSITORY
from kiln.formats.references import Reference
from kiln.formats.reports import Report
from kiln.release import attestations, contents
from kiln.release.contents import Contents
from kiln.store import debs, download, layout, models
from kiln.util import progress
from kiln.util.errors import Unavailable
from kiln.util.files import MIB, require_replaceable
from kiln.util.parallel import in_parallel

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class Saved:
    images: list[str]
    sha256: str


@dataclass(frozen=True)
class _Item:
    image: Image
    report: Report
    contents: Contents
    holds_alias: bool

    @property
    def name(self) -> str:
        names = self.image.names
        return f"{names.repository}:{names.immutable(self.contents.digest)}"


def save(engine: Engine, names: list[str], path: Path, *, with_inputs: bool) -> Saved:
    require_replaceable(path)
    items = list({item.image.id: item for item in (_item(engine, name) for name in names)}.values())
    stages: dict[str, set[str]] = {}  # an image's id to its tags
    files: dict[str, Path | bytes] = {}
    for item in items:
        config = item.contents.digest.removeprefix("sha256:")
        documents = [
            attestations.of_report(item.report),
            *attestations.of_contents(item.contents, item.report, item.name, f"sha256:{config}"),
        ]
        files |= {members.document(config, each.file): each.data for each in documents}
        files |= _unbaked_models(engine, item)
        if with_inputs:
            files |= _wheels(engine, item)
            for image, tag in _stages(engine, item):
                stages.setdefault(image, set()).add(tag)
    if with_inputs:
        files |= installer.files({item.image.platform for item in items}, engine.site)

    with progress.step(f"write {path}"), tar.writing(path) as writer:
        # Small files first, so that `tar` finds them at once.
        for name, source in files.items():
            writer.add(name, source)
        cached = {engine.config_digest(image): image for image in map(engine.require_image, stages)}
        exported = _export(engine, [*(item.image for item in items), *cached.values()], writer, path.parent)
        index = members.Index(
            [members.Tested(*exported[item.contents.digest], item.name, item.holds_alias) for item in items],
            [members.Input(*exported[digest], sorted(stages[image.id])) for digest, image in cached.items()],
        )
        writer.add(members.INDEX, msgspec.json.format(msgspec.json.encode(index)))
    return Saved([item.name for item in items], writer.sha256)


def _item(engine: Engine, name: str) -> _Item:
    image = engine.require_image(name)
    names = image.names  # refuses an image that kiln did not build
    report = attestations.passing_report(engine, image, name)
    holder = engine.image(f"{names.repository}:{names.alias(report.verdict)}")
    return _Item(image, report, contents.read(engine, image), holder is not None and holder.id == image.id)


def _unbaked_models(engine: Engine, item: _Item) -> dict[str, Path]:
    unbaked = [model for model in item.contents.target.models if not model.baked]
    for model in unbaked:
        models.fetch(model, engine.site)
    return _from_store(each for model in unbaked for each in model.artifacts())


def _from_store(locked: Iterable[Artifact]) -> dict[str, Path]:
    return {f"{members.WHEELS}/{each.sha256}/{each.file}": layout.path_of(each.sha256, each.file) for each in locked}


def _wheels(engine: Engine, item: _Item) -> dict[str, Path]:
    if system := item.contents.target.os:  # a build that found its OS stage in the engine has not fetched them
        debs.fetch(system.debs, engine.site, partial(container.read_file, engine, item.image), system.date)
    locked = [*item.contents.target.artifacts()]
    stored = in_parallel(lambda package: download.is_stored(package.sha256, package.file), locked)
    if not all(stored):
        raise _not_built_here(item, locked[stored.index(False)].file)
    return _from_store(locked)


def _stages(engine: Engine, item: _Item) -> list[tuple[str, str]]:
    """The id and a tag of each base and OS stage that the image lies on."""
    prefix = f"{CACHE_REPOSITORY}/"
    found = [
        (image.id, tag)
        for image in engine.tagged_images(lambda tag: tag.startswith(prefix) and "/stage:" not in tag)
        if item.image.layers[: len(image.layers)] == image.layers
        for tag in image.tags
        if tag.startswith(prefix)
    ]
    for kind, words in (("os", "the OS stage"), ("base", "the base")):
        if not any(tag.startswith(f"{prefix}{kind}:") for _, tag in found):
            raise _not_built_here(item, words)
    base = item.contents.manifest.base
    if base.kind == "registry" and base.digest:
        pinned, alias = f"{Reference.parse(base.ref or '').name}@{base.digest}", select.digest_alias(base.digest)
        image = next(filter(None, map(engine.image, (pinned, engine.site.mirrored(pinned), alias))), None)
        if image is None:
            raise _not_built_here(item, f"the base {pinned}")
        found.append((image.id, alias))
    return found


def _not_built_here(item: _Item, missing: str) -> Unavailable:
    return Unavailable(
        "save.inputs",
        f"{missing}, from which {item.name} was built, is not on this machine",
        "Build its stack here, and save that image; or leave out --inputs.",
    )


def _export(engine: Engine, wanted: list[Image], writer: tar.Writer, near: Path) -> dict[str, tuple[str, list[str]]]:
    """Each image's config and layers, by config digest."""
    # Beside the bundle, where there must be room for it anyway. Each blob goes once it has been copied in.
    with tempfile.TemporaryDirectory(prefix=".kiln-save-", dir=near) as scratch:
        exported = archive.export(engine, wanted, partial(_spool, Path(scratch)))
        for name in dict.fromkeys(name for config, layers in exported for name in (config, *layers)):
            writer.add(members.blob(name), Path(scratch, name))
            Path(scratch, name).unlink()
    return {f"sha256:{config}": (config, layers) for config, layers in exported}


def _spool(folder: Path, content: IO[bytes]) -> str:
    """Keep one exported file under its hash: JSON and what is compressed as they are, and a tar gzipped."""
    checksum, block = hashlib.sha256(), content.read(MIB)
    as_it_is = block.startswith((b'{"', _GZIP_MAGIC, _ZSTD_MAGIC))
    with (
        (folder / "partial").open("wb") as file,
        file if as_it_is else gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as sink,
    ):
        while block:
            checksum.update(block)
            sink.write(block)
            block = content.read(MIB)
    return (folder / "partial").replace(folder / checksum.hexdigest()).name
