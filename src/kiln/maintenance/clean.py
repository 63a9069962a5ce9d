"""Freeing what this home made and no tag needs. The caller holds the home's lock alone."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker.errors

from kiln.base.select import CACHE_REPOSITORY
from kiln.build import image_cache
from kiln.engine import podman
from kiln.engine.client import Engine, Image
from kiln.engine.container import HOME_LABEL
from kiln.formats import reports
from kiln.store import layout
from kiln.util import home, processes

_SCRATCH = ("contexts", "partial", "logs", "dockerfiles", "receipts", "cache/uv", "cache/conda", "podman/scratch")
_OUR_BUILD_STEP = re.compile(r"/(mnt|opt)/kiln/")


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
    tagged = list(_tagged_images(engine)) if engine else []
    for path, entry in image_cache.entries():
        # What another engine holds cannot be judged from here.
        if engine is None or entry.engine != engine.identity or _is_needed(engine.image(entry.image), tagged):
            wanted_wheels.update(entry.wheels)
            continue
        garbage.paths.append(path)
        if image := engine.image(entry.image):
            garbage.images += [name for name in image.tags or [image.id] if name not in garbage.images]
            report = reports.path_of(engine.config_digest(image))
            garbage.paths += [report] if report.exists() and report not in garbage.paths else []
    garbage.paths += [path for path in sorted(layout.root().glob("[0-9a-f]" * 64)) if path.name not in wanted_wheels]
    if engine:
        ours = engine.api.containers(all=True, filters={"label": f"{HOME_LABEL}={home.identity()}"})
        garbage.containers = [each["Id"] for each in ours if each["State"] != "running"]
    return garbage


def remove(garbage: Garbage, engine: Engine | None) -> None:
    if engine:
        for container in garbage.containers:
            engine.api.remove_container(container, v=True, force=True)
        # Children go before the images that they were built on.
        depth = {name: len(image.layers) for name in garbage.images if (image := engine.image(name))}
        for name in sorted(depth, key=depth.__getitem__, reverse=True):
            with suppress(docker.errors.APIError):  # gone with its child, or a container of the user's has it
                engine.api.remove_image(name)
        _prune_build_cache(engine)
    if sys.platform == "linux":
        podman.release_scratch()
    for path in garbage.paths:
        _remove_folder(path) if path.is_dir() else path.unlink()


def _remove_folder(path: Path) -> None:
    """A stopped Podman build leaves folders that even their owner may not list."""
    for parent, subfolders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in subfolders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def _tagged_images(engine: Engine) -> Iterator[Image]:
    for summary in engine.api.images():
        image = engine.image(summary["Id"])
        if image and any(not tag.startswith(f"{CACHE_REPOSITORY}/") for tag in image.tags):
            yield image


def _is_needed(image: Image | None, tagged: list[Image]) -> bool:
    """It has a tag of its own, or is the base or OS stage of an image that has."""
    if image is None or not image.tags:
        return False
    return any(each.layers[: len(image.layers)] == image.layers for each in tagged)


def _prune_build_cache(engine: Engine) -> None:
    if engine.podman:
        label = f"label={HOME_LABEL}={home.identity()}"
        processes.run([*engine.podman, "image", "prune", "--force", f"--filter={label}"])
        return
    if ours := unused_build_steps(engine.api.df().get("BuildCache") or []):
        engine.api.prune_builds(filters={"id": "|".join(ours)}, all=True)  # type: ignore[arg-type]


def unused_build_steps(records: list[dict[str, Any]]) -> list[str]:
    """The ids of BuildKit's records of our own steps that no image shares."""
    runs = {each["ID"] for each in records if _OUR_BUILD_STEP.search(each["Description"])}

    def is_our_copy(record: dict[str, Any]) -> bool:
        """A COPY says nothing of itself, and while it stays, so does every step under it."""
        parents = record.get("Parents") or [record.get("Parent")]
        return not record["Description"].startswith("mount ") and not runs.isdisjoint(parents)

    return [each["ID"] for each in records if (each["ID"] in runs or is_our_copy(each)) and not each["Shared"]]
