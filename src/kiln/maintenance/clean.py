"""Freeing what this home made and no tag needs. The caller holds the home's mutex alone."""

import os
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from kiln.engine import embedded, image_cache
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import ModelFile
from kiln.formats.names import CACHE_REPOSITORY, HOME_LABEL
from kiln.selftest import report_store
from kiln.store import layout
from kiln.util import home

_FOLDERS = {
    "build contexts": ("contexts", "dockerfiles", "podman/scratch"),
    "unfinished downloads": ("partial",),
    "logs": ("logs",),
    "caches": ("cache/uv", "cache/conda"),
}
_STORED_KINDS = {".whl": "wheels", ".deb": "debs", ModelFile.file: "model files", "": "sources and other downloads"}

Paths = dict[str, list[Path]]  # by kind


@dataclass
class Garbage:
    containers: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)  # a cache tag, or the id of an image that has no tag
    paths: Paths = field(default_factory=dict)
    # What no tagged image needs of the store. A lock may, and upstream may no longer have it, so it goes only if asked.
    stored: Paths = field(default_factory=dict)


def find(engine: Engine | None) -> Garbage:
    garbage, wanted = Garbage(), set[str]()
    for kind, names in _FOLDERS.items():
        garbage.paths[kind] = [path for name in names if (path := home.root() / name).exists() and home.is_own(name)]
    records = garbage.paths["records of those images"] = []
    tagged = engine.tagged_images(lambda tag: not tag.startswith(f"{CACHE_REPOSITORY}/")) if engine else []
    for path, entry in image_cache.entries():
        # What another engine holds cannot be judged from here.
        if engine is None or entry.engine != engine.identity or _is_needed(engine.image(entry.image), tagged):
            wanted.update(entry.blobs)
            continue
        records.append(path)
        if image := engine.image(entry.image):
            garbage.images += [name for name in image.tags or [image.id] if name not in garbage.images]
            report = report_store.path_of(engine.config_digest(image))
            records += [each for each in report.parent.glob(f"{report.stem}.*") if each not in records]
    for folder in sorted(layout.root().glob("[0-9a-f]" * 64)):
        if folder.name not in wanted:
            file = min(os.listdir(folder), default="")
            kind = next(kind for ending, kind in _STORED_KINDS.items() if file.endswith(ending))
            garbage.stored.setdefault(kind, []).append(folder)
    if (linked := home.root() / layout.MODEL_FOLDERS).exists() and home.is_own(linked.name):
        garbage.stored.setdefault(_STORED_KINDS[ModelFile.file], []).append(linked)
    if engine:
        garbage.containers = engine.stopped_containers(f"{HOME_LABEL}={home.identity()}")
    return garbage


def sizes(paths: Paths) -> dict[str, int]:
    """The bytes that removing them frees, by kind. Of hard links to one file, only the last frees it."""
    freed, links = Counter[str](), Counter[int]()
    for kind, listed in paths.items():
        for status in (file.lstat() for path in listed for file in (path, *path.rglob("*")) if not file.is_dir()):
            links[status.st_ino] += 1
            freed[kind] += status.st_size if links[status.st_ino] == status.st_nlink else 0
    return dict(+freed)


def remove(garbage: Garbage, engine: Engine | None) -> None:
    if engine:
        for container in garbage.containers:
            engine.remove_container(container)
        # Children go before the images that they were built on.
        depth = {name: len(image.layers) for name in garbage.images if (image := engine.image(name))}
        for name in sorted(depth, key=depth.__getitem__, reverse=True):
            engine.remove_image(name)
        engine.prune_build_cache()
    if sys.platform == "linux":
        embedded.release_scratch()
    for path in chain(*garbage.paths.values()):
        _remove_folder(path) if path.is_dir() else path.unlink()


def _remove_folder(path: Path) -> None:
    """A stopped Podman build leaves folders that even their owner may not list."""
    for parent, subfolders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in subfolders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def _is_needed(image: Image | None, tagged: list[Image]) -> bool:
    """It has a tag of its own, or is the base or OS stage of an image that has."""
    if image is None or not image.tags:
        return False
    return any(each.layers[: len(image.layers)] == image.layers for each in tagged)
