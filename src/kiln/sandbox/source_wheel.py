"""Building a wheel from a source, offline and on the image's own pins. Each is built once, and kept in the store."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from kiln.dockerfile import added_python, context, environment, installer, render
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.base import BuildRequest, Engine
from kiln.formats.lockfile import Base, Package, Target
from kiln.sandbox import os_stage
from kiln.stack.model import Stack
from kiln.store import layout, locked
from kiln.store.indexes import Indexes
from kiln.util import home
from kiln.util.errors import Refused
from kiln.util.files import Files


class WheelBuild(msgspec.Struct, frozen=True):
    """All that a source's build can see. Its hash names the wheel's folder in the store."""

    dockerfile: str  # with the variables, the search paths and the vendor's own steps
    base: Base
    hardware: list[str]
    debs: list[str]  # by name alone, or each security fix would compile it again
    pins: list[str]  # with numpy, whose headers a build may use too
    source: str
    commit: str | None
    spec: dict[str, Any]
    tools: list[str]
    inputs: dict[str, str]

    @property
    def folder(self) -> Path:
        return layout.root() / hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


def describe(stack: Stack, target: Target, source: Package) -> WheelBuild:
    return WheelBuild(
        dockerfile=render.dockerfile("wheel", environment.of(stack, target)),
        base=target.base,
        hardware=[stack.platform.name, stack.chip],
        debs=sorted({deb.name for deb in target.os.debs} or target.os.apt) if target.os else [],
        pins=[each.sha256 for each in target.packages if each.name in (*stack.dependencies.pins, "numpy")],
        source=source.sha256,
        commit=source.commit,
        # Its name and version follow from the source, and are only guessed until it has been built.
        spec=installer.build_spec(stack, source.name, "", source.subdirectory, is_source=True) | {"name": ""},
        tools=[each.sha256 for each in target.tools if each.owner == source.name],
        inputs={each.name: each.sha256 for each in target.source_inputs if each.owner == source.name},
    )


def path_of(stack: Stack, target: Target, package: Package) -> Path:
    """The wheel that stands for a locked package: its own file, or the one that has been built from it."""
    if package.is_wheel:
        return layout.path_of(package.sha256, package.file)
    return next(describe(stack, target, package).folder.glob("*.whl"))


def build(stack: Stack, target: Target, source: Package, engine: Engine, *, use_cache: bool = True) -> Path:
    folder = describe(stack, target, source).folder
    with home.mutex(f"source-{folder.name[:16]}", waiting_for=f"another kiln to build {source.name}"):
        if not (use_cache and any(folder.glob("*.whl"))):
            with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
                _compile(stack, target, source, engine, Path(scratch), use_cache)
                shutil.rmtree(folder, ignore_errors=True)
                Path(scratch, "built").rename(folder)
    return next(folder.glob("*.whl"))


def _compile(stack: Stack, target: Target, source: Package, engine: Engine, out: Path, use_cache: bool) -> None:
    stage, name = os_stage.build(stack, target, engine).reference, f"{context.name_of(stack)}-source"
    with home.mutex(f"context-{name}"):
        context.write(_files(stack, target, source, engine), folder := home.folder("contexts", name))
        log, arguments = home.folder("logs") / f"{name}-{source.name}.log", {"BASE": stage, "OS": stage}
        request = BuildRequest(folder, stack.platform, log, target="wheel", arguments=arguments, use_cache=use_cache)
        try:
            image = engine_build.build(engine, request, f"build {source.name} from source")
        except Refused as error:
            if error.rule != "build.failed":
                raise
            fix = f"Give it the tools or variables that it lacks under [build.{source.name}], and headers under `apt`."
            if not source.url and source.name not in stack.dependencies.parsed.from_source:
                fix += f' If another release has a wheel, add "{source.name}!={source.version}" to `overrides`.'
            raise Refused("source.build", f"{source.name} {source.release}: {error}", fix) from error
    try:
        container.copy_out(engine, image, "/built", out)
    finally:
        engine.remove_image(image.id)


def _files(stack: Stack, target: Target, source: Package, engine: Engine) -> Files:
    under = [each for each in (*target.packages, *target.tools) if each.layer in ("torch", "pins", "installer")]
    tools = [msgspec.structs.replace(each, layer="source") for each in target.tools if each.owner == source.name]
    inputs = [each for each in target.source_inputs if each.owner == source.name]
    locked.fetch([*under, *target.python, source, *tools, *inputs], Indexes(stack, engine.site))
    version = source.tag_version or source.version
    spec = installer.build_spec(stack, source.name, version, source.subdirectory, is_source=True)
    return {
        "Dockerfile": describe(stack, target, source).dockerfile.encode(),
        **installer.script_files(stack, target, ("torch", "pins")),
        **installer.wheel_files(stack, [*under, *tools]),
        **os_stage.compiler_files(target),
        **added_python.files(target, engine.site),
        "wheels/source/skip-bytecode.txt": b"",
        "source/recipe.json": json.dumps(spec | {"inputs": [each.name for each in inputs]}).encode(),
        f"source/sdist/{source.file}": layout.path_of(source.sha256, source.file),
        **{f"source/inputs/{n}/{each.file}": layout.path_of(each.sha256, each.file) for n, each in enumerate(inputs)},
    }
