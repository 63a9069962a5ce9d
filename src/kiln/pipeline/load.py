"""Reading a bundle. All of it is checked, and every image is in the engine, before anything is tagged."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kiln import decode, ledger, platforms, progress, store, tools
from kiln.engine import archive
from kiln.engine.client import Engine, Image
from kiln.files import MIB, replacing
from kiln.findings import BadInput, Refused
from kiln.gate import reports, tags
from kiln.gate.reports import Report
from kiln.lock import model, state
from kiln.lock.model import Target
from kiln.pipeline import pull
from kiln.pipeline.session import Session
from kiln.plan import MANIFEST_PATH
from kiln.ship import bundle, contents, sealed
from kiln.stack import vendor as vendors
from kiln.stack.load import load as load_stack


@dataclass(frozen=True)
class Loaded:
    image: Image
    report: Report
    tags: list[str]


def load(session: Session, path: Path) -> tuple[list[Loaded], bool]:
    """The images, and whether their inputs came with them."""
    with progress.step(f"load {path}"), sealed.reading(path) as reader:
        index = bundle.read_index(reader)
        entries: list[bundle.Tested | bundle.Input] = [*index.inputs, *index.images]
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
        pull.keep(report)
        loaded.append(Loaded(image, report, tags.apply(engine, image, report, "load", alias=tested.alias)))
        if index.inputs:
            _adopt_inputs(engine, image)
    return loaded, bool(index.inputs)


def _check_blobs(reader: sealed.Reader, entry: bundle.Tested | bundle.Input) -> None:
    """The config names each layer's hash in turn, and the engine holds the layers to that."""
    if hashlib.sha256(reader.read(bundle.blob(entry.config))).hexdigest() != entry.config:
        raise sealed.damaged(reader.path, f"{bundle.blob(entry.config)} does not have that hash")
    for layer in entry.layers:
        reader.size(bundle.blob(layer))


def _report(reader: sealed.Reader, entry: bundle.Tested) -> Report:
    name = bundle.document(entry.config, "report.json")
    report = reports.parse(reader.read(name), f"{name} in {reader.path}")
    if report.get("image") != f"sha256:{entry.config}" or report["verdict"] not in reports.PASSING:
        raise Refused(
            "evidence.mismatch",
            f"{name} in {reader.path} is not a passing report of the image that it lies with",
            "Do not use this bundle: `kiln save` writes no such thing.",
        )
    config = json.loads(reader.read(bundle.blob(entry.config)))
    tags.Names.of_labels(config.get("config", {}).get("Labels") or {}, entry.name)  # it must have a name to take
    return report


def _unpack_wheels(reader: sealed.Reader) -> None:
    for name in reader.under(bundle.WHEELS):
        sha256, _, file = name.removeprefix(f"{bundle.WHEELS}/").partition("/")
        checksum = hashlib.sha256()
        with replacing(store.path_of(sha256, file)) as scratch:
            with reader.open(name) as source, scratch.open("wb") as sink:
                while block := source.read(MIB):
                    checksum.update(block)
                    sink.write(block)
            if checksum.hexdigest() != sha256:
                raise sealed.damaged(reader.path, f"{name} does not have that hash")


def _unpack_channel(reader: sealed.Reader) -> None:
    for name in reader.under(bundle.CHANNEL):
        path = tools.loaded_channel() / name.removeprefix(f"{bundle.CHANNEL}/")
        with replacing(path) as scratch, reader.open(name) as source, scratch.open("wb") as sink:
            shutil.copyfileobj(source, sink, MIB)


def _load_images(
    engine: Engine, reader: sealed.Reader, entries: list[bundle.Tested | bundle.Input]
) -> dict[str, Image]:
    images = {entry.config: image for entry in entries if (image := engine.image(f"sha256:{entry.config}"))}
    absent = [entry for entry in entries if entry.config not in images]
    if absent:
        listing = [(f"{entry.config}.json", [f"{layer}.tar" for layer in entry.layers]) for entry in absent]
        blobs = {name: bundle.blob(name.partition(".")[0]) for config, layers in listing for name in (config, *layers)}
        files = {name: (reader.size(blob), partial(reader.open, blob)) for name, blob in blobs.items()}
        for image in archive.load(engine, listing, files):
            images[engine.config_digest(image).removeprefix("sha256:")] = image
    if lost := [entry.config for entry in entries if entry.config not in images]:
        raise sealed.damaged(reader.path, f"{engine} made no image sha256:{lost[0]} of it")
    return images


def _adopt_inputs(engine: Engine, image: Image) -> None:
    if manifest := contents.manifest_of(engine, image):
        target = decode.convert(manifest["lock"], Target, MANIFEST_PATH)
        ledger.record(engine, image, target=target)  # or `kiln clean` would drop wheels that this site cannot fetch
        if manifest["stack"]["id"] in vendors.shipped_stacks():
            _adopt_lock(manifest["stack"]["id"], manifest["stack"]["chip"], target)


def _adopt_lock(spec: str, chip: str, target: Target) -> None:
    """A shipped stack's lock may have been made in the other site's home. A user's travels beside their stack."""
    try:
        stack = load_stack(spec, chip=chip, platform=platforms.parse(target.platform))
    except BadInput:  # another release's chip
        return
    if not state.changes(stack, target) and state.locked_target(stack) != target:
        model.write(state.writable_path(stack.path), model.read(state.current_path(stack.path)).with_target(target))
