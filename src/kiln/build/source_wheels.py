"""Building a wheel from a source, offline and on the image's own pins. Each is built once, and kept in the store."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import msgspec

from kiln.build import added_python, context, render
from kiln.build.foundation import Foundation, work_name
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.base import BuildRequest, Engine
from kiln.formats.lockfile import Package
from kiln.store import layout, locked
from kiln.store.indexes import Sources
from kiln.util import home
from kiln.util.errors import Refused
from kiln.util.files import Files


def key_of(on: Foundation, source: Package) -> str:
    """All that the wheel depends on. Not the OS packages, or each security fix would compile it again."""
    stack, target = on.plan.stack, on.target
    fixed = [each.sha256 for each in target.packages if each.name in (*stack.dependencies.pins, "numpy")]
    own = [(each.name, each.sha256) for each in (*_tools(on, source), *_inputs(on, source))]
    recipe = context.recipe(stack, source.name, "", source.subdirectory, is_source=True) | {"name": ""}
    base = target.base
    image = [stack.base.sdk, stack.base.python, stack.chip, stack.platform.name, base.glibc, base.installed]
    return hashlib.sha256(json.dumps([source.sha256, own, recipe, fixed, image], sort_keys=True).encode()).hexdigest()


def wheel_of(on: Foundation, source: Package, engine: Engine, *, use_cache: bool = True) -> Path:
    folder = layout.root() / key_of(on, source)
    with home.mutex(f"source-{folder.name[:16]}", waiting_for=f"another kiln to build {source.name}"):
        if not (use_cache and any(folder.glob("*.whl"))):
            with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
                _build(on, source, engine, Path(scratch), use_cache)
                shutil.rmtree(folder, ignore_errors=True)
                Path(scratch, "built").rename(folder)
    return next(folder.glob("*.whl"))


def _build(on: Foundation, source: Package, engine: Engine, out: Path, use_cache: bool) -> None:
    stack, name = on.plan.stack, f"{work_name(on.plan.stack)}-source"
    with home.mutex(f"context-{name}"):
        context.write(_files(on, source, engine), folder := home.folder("contexts", name))
        log, arguments = home.folder("logs") / f"{name}-{source.name}.log", {"BASE": on.os_tag, "OS": on.os_tag}
        request = BuildRequest(folder, stack.platform, log, target="wheel", arguments=arguments, use_cache=use_cache)
        try:
            image = engine_build.build(engine, request, f"build {source.name} from source")
        except Refused as error:
            if error.rule != "build.failed":
                raise
            fix = f"Give it the tools or variables that it lacks under [build.{source.name}], and headers under `apt`."
            raise Refused("source.build", f"{source.name} {source.release}: {error}", fix) from error
    try:
        container.copy_out(engine, image, "/built", out)
    finally:
        engine.remove_image(image.id)


def _files(on: Foundation, source: Package, engine: Engine) -> Files:
    stack, target = on.plan.stack, on.target
    under = [each for each in (*target.packages, *target.tools) if each.layer in ("torch", "pins", "installer")]
    tools, inputs, sources = _tools(on, source), _inputs(on, source), Sources(stack, engine.site)
    locked.fetch(locked.locate([*under, *target.python, source, *tools, *inputs], sources), sources)
    recipe = context.recipe(
        stack, source.name, source.tag_version or source.version, source.subdirectory, is_source=True
    )
    return {
        **context.foundation_files(on.plan, target, render.dockerfile(on.plan)),
        **context.wheel_files(stack, [*under, *(msgspec.structs.replace(each, layer="source") for each in tools)]),
        **added_python.files(target, engine.site),
        "wheels/source/skip-bytecode.txt": b"",
        "source/recipe.json": json.dumps(recipe | {"inputs": [each.name for each in inputs]}).encode(),
        f"source/sdist/{source.file}": layout.path_of(source.sha256, source.file),
        **{f"source/inputs/{n}/{each.file}": layout.path_of(each.sha256, each.file) for n, each in enumerate(inputs)},
    }


def _tools(on: Foundation, source: Package) -> list[Package]:
    return [each for each in on.target.tools if each.layer == f"source-{source.name}"]


def _inputs(on: Foundation, source: Package) -> list[Package]:
    return [each for each in on.target.source_inputs if each.layer == f"source-{source.name}"]
