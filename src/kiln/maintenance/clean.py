"""Freeing what this home made and no tag needs. The caller holds the home's mutex alone."""

import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from kiln.build import image_cache
from kiln.engine import embedded
from kiln.engine.base import Engine, Image
from kiln.formats.names import CACHE_REPOSITORY, HOME_LABEL
from kiln.selftest import report_store
from kiln.store import layout
from kiln.util import home

_SCRATCH = ("contexts", "partial", "logs", "dockerfiles", "receipts", "cache/uv", "cache/conda", "podman/scratch")


@dataclass
class Garbage:
    containers: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)  # a cache tag, or the id of an image that has no tag
    paths: list[Path] = field(default_factory=list)

    @property
    def file_bytes(self) -> int:
        """Hard links count once, and not at all where one outside the garbage keeps the file."""
        links: dict[int, list[os.stat_result]] = {}
        for path in self.paths:
            for file in path.rglob("*") if path.is_dir() else [path]:
                if not file.is_dir():
                    links.setdefault(file.lstat().st_ino, []).append(file.lstat())
        return sum(seen[0].st_size for seen in links.values() if len(seen) == seen[0].st_nlink)


def find(engine: Engine | None) -> Garbage:
    garbage = Garbage(paths=[path for name in _SCRATCH if (path := home.root() / name).exists() and home.is_own(name)])
    wanted_wheels: set[str] = set()
    tagged = engine.tagged_images(lambda tag: not tag.startswith(f"{CACHE_REPOSITORY}/")) if engine else []
    for path, entry in image_cache.entries():
        # What another engine holds cannot be judged from here.
        if engine is None or entry.engine != engine.identity or _is_needed(engine.image(entry.image), tagged):
            wanted_wheels.update(entry.wheels)
            continue
        garbage.paths.append(path)
        if image := engine.image(entry.image):
            garbage.images += [name for name in image.tags or [image.id] if name not in garbage.images]
            report = report_store.path_of(engine.config_digest(image))
            garbage.paths += [report] if report.exists() and report not in garbage.paths else []
    garbage.paths += [path for path in sorted(layout.root().glob("[0-9a-f]" * 64)) if path.name not in wanted_wheels]
    if engine:
        garbage.containers = engine.stopped_containers(f"{HOME_LABEL}={home.identity()}")
    return garbage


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
    for path in garbage.paths:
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
