"""Fetch, render and build: from a locked target to an untagged image, doing only what has changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kiln.build import added_python, context, foundation, image_cache, manifest, render, source_wheels, steps
from kiln.build.foundation import Foundation, work_name
from kiln.build.plan import Plan
from kiln.engine import build as engine_build
from kiln.engine import dating
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.lock import models
from kiln.selftest import baseline, payload
from kiln.stack.model import Stack
from kiln.store import layout, locked, wheels
from kiln.store.indexes import Sources
from kiln.util import home, progress
from kiln.util.digests import fingerprint
from kiln.util.files import Files


@dataclass(frozen=True)
class Prepared(Foundation):
    """Everything that decides an image, short of the wheels' bytes."""

    files: Files

    @classmethod
    def of(cls, foundation: Foundation, engine: Engine) -> Prepared:
        plan, target = foundation.plan, foundation.target
        files = context.own_files(plan, target, render.dockerfile(plan))
        if plan.stack.base.adopt:
            files["record/baseline.json"] = baseline.of(engine, foundation.base, manifest.of(plan, target, kernels=[]))
        return cls(**vars(foundation), files=files)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.files, self.os_stage.id, *payload.library_versions())

    def arguments(self, os_stage: str) -> dict[str, str]:
        """Those of its build. BuildKit takes the date from 0.11 on."""
        date = {"SOURCE_DATE_EPOCH": str(dating.seconds(self.target.os.date))} if self.target.os else {}
        return {"BASE": os_stage, "OS": os_stage, **date}

    @property
    def built_wheels(self) -> list[str]:
        """Their folders in the store."""
        return [source_wheels.key_of(self, source) for source in self.target.sources]


def make(stack: Stack, target: Target, engine: Engine, *, locked: bool, use_cache: bool) -> Image:
    return build(prepare(stack, target, engine, locked=locked, use_cache=use_cache), engine, use_cache=use_cache)


def prepare(stack: Stack, target: Target, engine: Engine, *, locked: bool = False, use_cache: bool = True) -> Prepared:
    return Prepared.of(foundation.lay(stack, target, engine, locked=locked, use_cache=use_cache), engine)


def build(prepared: Prepared, engine: Engine, *, use_cache: bool = True) -> Image:
    stack, fingerprint = prepared.plan.stack, prepared.fingerprint
    with home.mutex(f"build-{fingerprint[:16]}", waiting_for="another kiln to build the same image"):
        if use_cache and (image := image_cache.built(engine, fingerprint)):
            progress.say("build: nothing has changed")
            return image
        with written_context(prepared, engine, use_cache=use_cache) as folder:
            # Fetching and waiting take time. What was edited meanwhile must not pass for what was hashed.
            as_hashed = prepared.fingerprint == fingerprint
            request = BuildRequest(
                context=folder,
                platform=stack.platform,
                log=home.folder("logs") / f"{folder.name}.log",
                arguments=prepared.arguments(prepared.os_tag),
                use_cache=use_cache,
            )
            image = dated(_build_stages(prepared.plan, request, engine), prepared.target, engine)
        image_cache.record(engine, image, fingerprint if as_hashed else None, prepared.target, prepared.built_wheels)
        return image


def dated(image: Image, target: Target, engine: Engine) -> Image:
    """With its lock's date in place of the clock's, one lock gives one digest."""
    if target.os is None:
        return image
    image_cache.record(engine, image)
    return dating.set_created(engine, image, target.os.date)


def _build_stages(plan: Plan, whole: BuildRequest, engine: Engine) -> Image:
    built = []

    def build_one(request: BuildRequest, title: str, is_last: bool) -> str:
        built.append(image := engine_build.build(engine, request, title))
        if is_last:
            return image.id
        engine.tag(image.id, name := f"{CACHE_REPOSITORY}/stage:{image.id[-16:]}")
        image_cache.record(engine, image)
        return name

    steps.build_in_turn(plan, whole, engine.site, build_one)
    return built[-1]


@contextmanager
def written_context(prepared: Prepared, engine: Engine, *, use_cache: bool = True) -> Iterator[Path]:
    """The folder to build from, with every wheel fetched or built. It is this build's until the block ends."""
    stack, target, site = prepared.plan.stack, prepared.target, engine.site
    sources = Sources(stack, site)
    locked.fetch(locked.locate([*target.packages, *target.tools, *target.python], sources), sources)
    models.fetch(stack, target, site)
    built = {each.name: source_wheels.wheel_of(prepared, each, engine, use_cache=use_cache) for each in target.sources}
    paths = {package.name: layout.path_of(package.sha256, package.file) for package in target.packages} | built
    wheels.check_ownership(paths, stack.dependencies.overlays)

    name = work_name(stack)
    with home.mutex(f"context-{name}", waiting_for=f"another build of {stack.id}"):
        folder = home.folder("contexts", name)
        context.write(
            context.whole(prepared.files, prepared.plan, target, built) | added_python.files(target, site), folder
        )
        yield folder
