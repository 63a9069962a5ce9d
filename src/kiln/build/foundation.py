"""What every build of a stack starts from: its base, and the OS stage on that."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from kiln.base import select
from kiln.build import context, image_cache, render
from kiln.build.plan import Plan
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.site import apt
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import debs, layout, locked
from kiln.store.indexes import Sources
from kiln.util import home, progress
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash


@dataclass(frozen=True)
class Foundation:
    plan: Plan
    target: Target
    base: Image
    os_stage: Image
    os_tag: str


def lay(stack: Stack, target: Target, engine: Engine, *, locked: bool = False, use_cache: bool = True) -> Foundation:
    engine_build.require_builder(engine)
    _probe_missing_wheels(stack, target, engine.site)
    of_base = target.os.of_base if target.os else []
    base = select.obtain(stack, target.base, engine, exactly=locked or bool(of_base), debs=lambda: of_base)
    if target.os and base.record.kind != target.base.kind:
        message = "the locked debs are for another base, so apt takes what its archives have today"
        progress.warn("os.unlocked", message, "`kiln lock --upgrade` locks this base and its debs.")
        target = msgspec.structs.replace(target, os=None)
    plan = Plan(stack, base.record, target)
    os_tag, os_stage = _os_stage(plan, base.image, engine, use_cache)
    return Foundation(plan, target, base.image, os_stage, os_tag)


def _probe_missing_wheels(stack: Stack, target: Target, site: Site) -> None:
    """Find out that a wheel has no source before a base of many gigabytes is pulled."""
    absent = [each for each in (*target.packages, *target.tools) if not layout.path_of(each.sha256, each.file).exists()]
    if absent:
        with progress.step(f"find {len(absent)} wheels", quiet=True):
            locked.locate(absent, Sources(stack, site))


def _os_stage(plan: Plan, base: Image, engine: Engine, use_cache: bool) -> tuple[str, Image]:
    dockerfile = render.dockerfile(plan)
    instructions = render.os_stage(dockerfile)
    key = context.os_key(plan, instructions, *_identity(plan, base, engine))
    runs_apt = "id=kiln-apt-mirrors" in instructions
    tag = f"{CACHE_REPOSITORY}/os:{key}"
    with home.mutex(f"os-{key}", waiting_for="another kiln to build the same OS stage"):
        if (use_cache or engine.site.offline) and (image := engine.image(tag)):
            return tag, image
        image_cache.record(engine, base)
        debs.fetch(
            plan.locked_os.added if plan.locked_os else [], engine.site, partial(container.read_file, engine, base)
        )
        with tempfile.TemporaryDirectory(prefix="os-", dir=home.folder("partial")) as folder:
            context.write(context.os_files(dockerfile) | context.deb_files(plan), Path(folder))
            request = BuildRequest(
                context=Path(folder),
                platform=plan.stack.platform,
                log=home.folder("logs") / f"os-{key}.log",
                target="os",
                tag=tag,
                arguments={"BASE": select.local_name(engine, base)},
                secrets=apt.secrets(engine.site) if runs_apt else {},
                network=runs_apt and not engine.site.offline,
                use_cache=use_cache,
            )
            try:
                image = engine_build.build(engine, request, "build the OS stage")
            except Unavailable as error:
                if engine.site.offline and error.rule == "apt.unreachable":
                    raise Unavailable(
                        "offline",
                        f"the OS stage ({', '.join(plan.stack.base.apt)}) is not built, and --offline was given",
                        "Build once without it, or load a bundle saved with --inputs.",
                    ) from error
                raise
        image_cache.record(engine, image)
        return tag, image


def _identity(plan: Plan, base: Image, engine: Engine) -> list[str]:
    """Its layers, where the base may be made again: its config has the date."""
    return base.layers if plan.locked_os and plan.locked_os.of_base else [engine.config_digest(base)]


def work_name(stack: Stack) -> str:
    """Stable from run to run, since BuildKit resends only what changed in a folder that it knows."""
    return f"{stack.vendor.name}-{stack.slug}-{stack.chip}-{stack.platform.arch}-{short_hash(str(stack.path))[:6]}"
