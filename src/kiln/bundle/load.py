"""Reading a bundle. All of it is checked, and every image is in the engine, before anything is tagged."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kiln.bundle import members, tar
from kiln.engine import archive, image_cache
from kiln.engine.base import Engine, Image
from kiln.engine.session import Session
from kiln.formats import lockfile, reports, verdicts
from kiln.formats.lockfile import Os, Target
from kiln.formats.names import CACHE_REPOSITORY, Names
from kiln.formats.reports import Report
from kiln.host import image_needs
from kiln.inputs import deb_versions, debs, kinds
from kiln.lock import location
from kiln.release import tags
from kiln.selftest import report_store
from kiln.site import tools
from kiln.stack import vendor as vendors
from kiln.stack.load import load as load_stack
from kiln.store import download, layout
from kiln.util import platforms, progress
from kiln.util.errors import BadInput, Refused
from kiln.util.files import MIB, replacing


@dataclass(frozen=True)
class Loaded:
    image: Image
    report: Report
    tags: list[str]


def load(session: Session, path: Path) -> tuple[list[Loaded], bool]:
    """The images, and whether their inputs came with them."""
    with progress.step(f"load {path}"), tar.reading(path) as reader:
        index = members.read_index(reader)
        entries: list[members.Tested | members.Input] = [*index.inputs, *index.images]
        for entry in entries:
            _check_blobs(reader, entry)
        found = [_report(reader, entry) for entry in index.images]
        _unpack_wheels(reader)
        _unpack_channel(reader)  # before an engine is chosen, since it may have to be the one in here
        engine = session.engine()
        images = _load_images(engine, reader, entries)

    for stage in index.inputs:
        for tag in stage.tags:
            engine.tag(images[stage.config].id, tag)
    loaded = []
    for tested, report in zip(index.images, found, strict=True):
        image = images[tested.config]
        report_store.keep(report, imported=True)
        loaded.append(Loaded(image, report, tags.apply(engine, image, report.verdict, "load", alias=tested.alias)))
        _adopt_inputs(engine, image, {tag: images[each.config] for each in index.inputs for tag in each.tags})
    return loaded, bool(index.inputs)


def _check_blobs(reader: tar.Reader, entry: members.Tested | members.Input) -> None:
    """The config names each layer's hash in turn, and the engine holds the layers to that."""
    if hashlib.sha256(reader.read(members.blob(entry.config))).hexdigest() != entry.config:
        raise tar.damaged(reader.path, f"{members.blob(entry.config)} does not have that hash")
    for layer in entry.layers:
        reader.size(members.blob(layer))


def _report(reader: tar.Reader, entry: members.Tested) -> Report:
    name = members.document(entry.config, "report.json")
    report = reports.parse(reader.read(name), f"{name} in {reader.path}")
    if report.image != f"sha256:{entry.config}" or report.verdict not in verdicts.PASSING:
        raise Refused(
            "evidence.mismatch",
            f"{name} in {reader.path} is not a passing report of its image",
            "Do not use this bundle: `kiln save` writes no such thing.",
        )
    config = json.loads(reader.read(members.blob(entry.config)))
    Names.of_labels(config.get("config", {}).get("Labels") or {}, entry.name)  # it must have a name to take
    return report


def _unpack_wheels(reader: tar.Reader) -> None:
    for name in reader.under(members.WHEELS):
        sha256, _, file = name.removeprefix(f"{members.WHEELS}/").partition("/")
        checksum = hashlib.sha256()
        with replacing(layout.path_of(sha256, file)) as scratch:
            with reader.open(name) as source, scratch.open("wb") as sink:
                while block := source.read(MIB):
                    checksum.update(block)
                    sink.write(block)
            if checksum.hexdigest() != sha256:
                raise tar.damaged(reader.path, f"{name} does not have that hash")
            download.mark_verified(scratch, sha256)


def _unpack_channel(reader: tar.Reader) -> None:
    for name in reader.under(members.CHANNEL):
        path = tools.loaded_channel() / name.removeprefix(f"{members.CHANNEL}/")
        with replacing(path) as scratch, reader.open(name) as source, scratch.open("wb") as sink:
            shutil.copyfileobj(source, sink, MIB)


def _load_images(engine: Engine, reader: tar.Reader, entries: list[members.Tested | members.Input]) -> dict[str, Image]:
    images = {entry.config: image for entry in entries if (image := engine.image(f"sha256:{entry.config}"))}
    absent = [entry for entry in entries if entry.config not in images]
    if absent:
        listing = [(f"{entry.config}.json", [f"{layer}.tar" for layer in entry.layers]) for entry in absent]
        blobs = {name: members.blob(name.partition(".")[0]) for config, layers in listing for name in (config, *layers)}
        files = {name: (reader.size(blob), partial(reader.open, blob)) for name, blob in blobs.items()}
        for image in archive.load(engine, listing, files):
            images[engine.config_digest(image).removeprefix("sha256:")] = image
    if lost := [entry.config for entry in entries if entry.config not in images]:
        raise tar.damaged(reader.path, f"{engine} made no image sha256:{lost[0]} of it")
    return images


def _adopt_inputs(engine: Engine, image: Image, stages: dict[str, Image]) -> None:
    if (manifest := image_needs.manifest_of(engine, image)) is None:
        return
    target = replace(manifest.lock, base=manifest.base)
    # Or `kiln clean` would drop files that this site cannot fetch.
    image_cache.record(engine, image, blobs=(each.sha256 for each in target.artifacts()))
    if not stages:
        return
    if target.os:
        debs.keep_from_bundle(target.os, target.base, target.platform)
    for tag, stage in stages.items():
        is_its_stage = tag.startswith(f"{CACHE_REPOSITORY}/os:") and image.layers[: len(stage.layers)] == stage.layers
        if is_its_stage and target.os is None:
            debs.keep_from_bundle(Os(manifest.stack.apt, deb_versions.today(), stage=tag), target.base, target.platform)
    if manifest.stack.id in vendors.all_stacks():
        _adopt_lock(manifest.stack.id, manifest.stack.chip, target)


def _adopt_lock(spec: str, chip: str, target: Target) -> None:
    """A shipped stack's lock may have been made in the other site's home. A user's travels beside their stack."""
    try:
        stack = load_stack(spec, chip=chip, platform=platforms.parse(target.platform))
    except BadInput:  # another release's chip
        return
    if not kinds.changes(stack, target) and location.locked_target(stack) != target:
        lockfile.write(
            location.writable_path(stack.path), lockfile.read(location.current_path(stack.path)).with_target(target)
        )
