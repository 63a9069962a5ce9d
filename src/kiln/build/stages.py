"""Fetch, render and build: from a locked target to an untagged image, doing only what has changed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kiln.base import select
from kiln.build import context, image_cache, render, steps
from kiln.build.plan import Plan
from kiln.engine import build as engine_build
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.lock import models
from kiln.selftest import baseline, payload
from kiln.site import apt
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import layout, locked, wheels
from kiln.store.indexes import Sources
from kiln.util import home, progress
from kiln.util.digests import fingerprint
from kiln.util.errors import Unavailable
from kiln.util.files import Files, short_hash


@dataclass(frozen=True)
class Prepared:
    """Everything that decides an image, short of the wheels' bytes."""

    plan: Plan
    target: Target
    base: Image
    os_stage: Image
    os_tag: str
    files: Files

    @classmethod
    def of(cls, plan: Plan, target: Target, base: Image, os_stage: Image, os_tag: str, engine: Engine) -> Prepared:
        files = context.own_files(plan, target, render.dockerfile(plan))
        if plan.stack.settings.adopt:
            files["record/baseline.json"] = baseline.of(engine, base, plan.manifest(target, kernels=[]))
        return cls(plan, target, base, os_stage, os_tag, files)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.files, self.os_stage.id, *payload.library_versions())


def work_name(stack: Stack) -> str:
    """Stable from run to run, since BuildKit resends only what changed in a folder that it knows."""
    return f"{stack.vendor.name}-{stack.slug}-{stack.chip}-{stack.platform.arch}-{short_hash(str(stack.path))[:6]}"


def make(stack: Stack, target: Target, engine: Engine, *, locked: bool, use_cache: bool) -> Image:
    return build(prepare(stack, target, engine, locked=locked, use_cache=use_cache), engine, use_cache=use_cache)


def prepare(stack: Stack, target: Target, engine: Engine, *, locked: bool = False, use_cache: bool = True) -> Prepared:
    """Get the base and build the networked stage on it."""
    engine_build.require_builder(engine)
    _probe_missing_wheels(stack, target, engine.site)
    base = select.obtain(stack, target.base, engine, exactly=locked)
    plan = Plan(stack, base.record)
    os_tag, os_stage = _os_stage(plan, base.image, engine, use_cache)
    return Prepared.of(plan, target, base.image, os_stage, os_tag, engine)


def build(prepared: Prepared, engine: Engine, *, use_cache: bool = True) -> Image:
    stack, fingerprint = prepared.plan.stack, prepared.fingerprint
    with home.mutex(f"build-{fingerprint[:16]}", waiting_for="another kiln to build the same image"):
        if use_cache and (image := image_cache.built(engine, fingerprint)):
            progress.say("build: nothing has changed")
            return image
        with written_context(prepared, engine.site) as folder:
            # Fetching and waiting take time. What was edited meanwhile must not pass for what was hashed.
            as_hashed = prepared.fingerprint == fingerprint
            request = BuildRequest(
                context=folder,
                platform=stack.platform,
                log=home.folder("logs") / f"{folder.name}.log",
                arguments={"BASE": prepared.os_tag, "OS": prepared.os_tag},
                use_cache=use_cache,
            )
            image = _build_stages(prepared.plan, request, engine)
        image_cache.record(engine, image, fingerprint if as_hashed else None, prepared.target)
        return image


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
def written_context(prepared: Prepared, site: Site) -> Iterator[Path]:
    """The folder to build from, with every wheel fetched and checked. It is this build's until the block ends."""
    stack, target = prepared.plan.stack, prepared.target
    sources = Sources(stack, site)
    locked.fetch(locked.locate([*target.packages, *target.tools], sources), sources)
    models.fetch(stack, target, site)
    paths = {package.name: layout.path_of(package.sha256, package.file) for package in target.packages}
    wheels.check_ownership(paths, stack.overlays)

    name = work_name(stack)
    with home.mutex(f"context-{name}", waiting_for=f"another build of {stack.id}"):
        folder = home.folder("contexts", name)
        context.write(context.whole(prepared.files, prepared.plan, target), folder)
        yield folder


def _probe_missing_wheels(stack: Stack, target: Target, site: Site) -> None:
    """Find out that a wheel has no source before a base of many gigabytes is pulled."""
    absent = [each for each in (*target.packages, *target.tools) if not layout.path_of(each.sha256, each.file).exists()]
    if absent:
        with progress.step(f"find {len(absent)} wheels", quiet=True):
            locked.locate(absent, Sources(stack, site))


def _os_stage(plan: Plan, base: Image, engine: Engine, use_cache: bool) -> tuple[str, Image]:
    dockerfile = render.dockerfile(plan)
    key = fingerprint(context.os_files(render.os_stage(dockerfile)), engine.config_digest(base))[:16]
    tag = f"{CACHE_REPOSITORY}/os:{key}"
    with home.mutex(f"os-{key}", waiting_for="another kiln to build the same OS stage"):
        if (use_cache or engine.site.offline) and (image := engine.image(tag)):
            return tag, image
        image_cache.record(engine, base)
        with tempfile.TemporaryDirectory(prefix="os-", dir=home.folder("partial")) as folder:
            context.write(context.os_files(dockerfile), Path(folder))
            request = BuildRequest(
                context=Path(folder),
                platform=plan.stack.platform,
                log=home.folder("logs") / f"os-{key}.log",
                target="os",
                tag=tag,
                arguments={"BASE": select.local_name(engine, base)},
                secrets=apt.secrets(engine.site),
                network=not engine.site.offline,
                use_cache=use_cache,
            )
            try:
                image = engine_build.build(engine, request, "build the OS stage")
            except Unavailable as error:
                if engine.site.offline and error.rule == "apt.unreachable":
                    raise Unavailable(
                        "offline",
                        f"the OS stage ({', '.join(plan.stack.settings.apt)}) is not built, and --offline was given",
                        "Build once without it, or load a bundle saved with --inputs.",
                    ) from error
                raise
        image_cache.record(engine, image)
        return tag, image
