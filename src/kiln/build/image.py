"""From a locked target, whose files are in the store, to an untagged image."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kiln.base import select
from kiln.build import manifest, own_files, room, steps
from kiln.build.context import source_files
from kiln.build.plan import ImagePlan, plan
from kiln.build.service import Stage
from kiln.dockerfile import context
from kiln.engine import build as engine_build
from kiln.engine import dating, image_cache
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.inputs import kinds
from kiln.sandbox import os_stage, source_wheel
from kiln.sandbox.os_stage import OsStage
from kiln.selftest import baseline, libraries
from kiln.stack.model import Stack
from kiln.store import wheels
from kiln.util import home, progress
from kiln.util.files import Files


@dataclass(frozen=True)
class BuildInputs:
    """Everything that decides an image."""

    stack: Stack
    target: Target
    plan: ImagePlan
    os_stage: OsStage
    files: Files
    date: str

    def digest(self) -> str:
        return context.digest(self.files, self.os_stage.image.id)

    @property
    def arguments(self) -> dict[str, str]:
        """BuildKit takes the date from 0.11 on."""
        stage = self.os_stage.reference
        return {"BASE": stage, "OS": stage, "SOURCE_DATE_EPOCH": str(dating.seconds(self.date))}

    @property
    def blobs(self) -> set[str]:
        """The store's folders that the image is made from."""
        built = {path.parts[0] for path in context.in_store(self.files).values()}
        return built | {each.sha256 for each in self.target.artifacts()}


class ImageBuilder(Protocol):
    def os_stage(self, stack: Stack, target: Target, engine: Engine, *, use_cache: bool) -> OsStage: ...

    def build(self, inputs: BuildInputs, engine: Engine, *, use_cache: bool) -> Image:
        """The image, untagged, in the engine."""


class LocalBuilder:
    os_stage = staticmethod(os_stage.build)

    def build(self, inputs: BuildInputs, engine: Engine, *, use_cache: bool) -> Image:
        digest = inputs.digest()
        with home.mutex(f"build-{digest[:16]}", waiting_for="another kiln to build the same image"):
            if use_cache and (unchanged := image_cache.built(engine, digest)):
                progress.say("build: nothing has changed")
                return unchanged
            room.require_for(inputs.target.models, engine)
            with build_context(inputs) as folder:
                # What was edited while this waited for the folder must not pass for what was hashed.
                is_as_hashed, earlier = inputs.digest() == digest, dict[str, str]()
                for stage, request in requests(inputs, folder, engine, use_cache=use_cache):
                    request = replace(request, arguments=inputs.arguments | earlier)
                    image = engine_build.build(engine, request, title(inputs.stack, stage))
                    image_cache.record(engine, image)
                    if stage is not inputs.plan.service.stages[-1]:
                        earlier[stage.argument] = f"{CACHE_REPOSITORY}/stage:{image.id[-16:]}"
                        engine.tag(image.id, earlier[stage.argument])
                # With its lock's date in place of the clock's, one lock gives one digest.
                image = dating.set_created(engine, image, inputs.date)
            image_cache.record(engine, image, digest if is_as_hashed else None, inputs.blobs)
            return image


def gather(
    stack: Stack,
    target: Target,
    engine: Engine,
    builder: ImageBuilder,
    *,
    use_cache: bool,
    labels: Mapping[str, str] = {},
) -> BuildInputs:
    """Builds what the image is built on and from: the OS stage, and a wheel of each source."""
    assert target.os, "a build locks the debs first"
    stage = builder.os_stage(stack, target, engine, use_cache=use_cache)
    for source in target.sources:
        source_wheel.build(stack, target, source, engine, use_cache=use_cache)
    planned = plan(stack, target)
    planned = replace(planned, labels={**planned.labels, **labels})
    files = source_files(stack, target, planned) | kinds.context_files(stack, target, engine.site)
    files |= context.under("payload", libraries.for_image(stack, engine.site))
    if stack.base.adopt:
        record = manifest.of(stack, target, planned, own_files.OwnFiles({}, {}, {}))
        files["record/baseline.json"] = baseline.of(engine, select.obtain(stack, target.base, engine), record)
    return BuildInputs(stack, target, planned, stage, files, target.os.date)


@contextmanager
def build_context(inputs: BuildInputs) -> Iterator[Path]:
    """The folder to build from. It is this build's until the block ends."""
    stack, name = inputs.stack, context.name_of(inputs.stack)
    paths = {each.name: source_wheel.path_of(stack, inputs.target, each) for each in inputs.target.packages}
    wheels.check_ownership(paths, stack.dependencies.overlays)
    with home.mutex(f"context-{name}", waiting_for=f"another build of {stack.id}"):
        context.write(inputs.files, folder := home.folder("contexts", name))
        yield folder


def requests(inputs: BuildInputs, folder: Path, engine: Engine, *, use_cache: bool) -> list[tuple[Stage, BuildRequest]]:
    """All are made at once, so that a missing secret is told before anything is built."""
    whole = BuildRequest(folder, inputs.stack.platform, home.folder("logs") / f"{folder.name}.log", use_cache=use_cache)
    return [
        (stage, replace(whole, target=stage.name, network=stage.network, secrets=steps.secrets_of(stage, engine.site)))
        for stage in inputs.plan.service.stages
    ]


def title(stack: Stack, stage: Stage) -> str:
    return (
        f"build {stack.id}" if stage.name == "image" else f"run its {'networked' if stage.network else 'offline'} steps"
    )
