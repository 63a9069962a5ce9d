"""The OS stage: a stack's base with its locked debs. Every other build of the stack starts from it."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from kiln.base import select
from kiln.dockerfile import context, environment, render
from kiln.engine import build as engine_build
from kiln.engine import image_cache, mounts
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.lockfile import Deb, Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.site import apt
from kiln.stack.model import Stack
from kiln.store import layout
from kiln.util import home, resources
from kiln.util.errors import Refused, Unavailable
from kiln.util.files import Files


class OsStage(NamedTuple):
    image: Image
    reference: str  # by which a build names it


def build(stack: Stack, target: Target, engine: Engine, *, use_cache: bool = True) -> OsStage:
    if target.os is None:
        raise Refused("lock.no-debs", "a source of this stack is built to lock it, on its debs", "Leave out --no-debs.")
    engine_build.require_builder(engine)
    if bundled := target.os.stage:
        if image := engine.image(bundled):
            return OsStage(image, bundled)
        raise Unavailable("base.missing", f"{engine} no longer has the OS stage {bundled}", "Load its bundle again.")
    base = select.obtain(stack, target.base, engine, target.os.of_base)
    # A bootstrapped base may be made again, and its config has the date.
    name = key(stack, target, *(base.layers if target.os.of_base else [engine.config_digest(base)]))
    tag = f"{CACHE_REPOSITORY}/os:{name}"
    with home.mutex(f"os-{name}", waiting_for="another kiln to build the same OS stage"):
        if use_cache and (image := engine.image(tag)):
            return OsStage(image, tag)
        image_cache.record(engine, base)
        dockerfile = _dockerfile(stack, target)
        runs_apt = render.APT_MOUNT in dockerfile
        with tempfile.TemporaryDirectory(prefix="os-", dir=home.folder("partial")) as folder:
            context.write({"Dockerfile": dockerfile.encode(), **files(target)}, Path(folder))
            request = BuildRequest(
                context=Path(folder),
                platform=stack.platform,
                log=home.folder("logs") / f"os-{name}.log",
                tag=tag,
                arguments={"BASE": select.local_name(engine, base)},
                secrets=apt.secrets(engine.site) if runs_apt else {},
                network=runs_apt and not engine.site.offline,
                use_cache=use_cache,
            )
            image_cache.record(engine, image := engine_build.build(engine, request, "build the OS stage"))
        return OsStage(image, tag)


def key(stack: Stack, target: Target, *base: str) -> str:
    """All that the stage depends on."""
    of_base = [deb.sha256 for deb in target.os.of_base] if target.os else []
    return context.digest(files(target), _dockerfile(stack, target), *base, *of_base)[:16]


def files(target: Target) -> Files:
    return {**_deb_files(target.os.added if target.os else []), "debs/os/.keep": b"", "mounts.tar": mounts.as_tar()}


def compiler_files(target: Target) -> Files:
    """For the stages that compile, where the image has no compiler."""
    return {**_deb_files(target.os.of_builds if target.os else []), "debs/build/.keep": b""}


def _deb_files(debs: list[Deb]) -> Files:
    return {
        **{f"dpkg/{name}": resources.DPKG / name for name in ("install.sh", "settle.sh")},
        **{f"debs/{deb.layer}/{deb.name}.deb": layout.path_of(deb.sha256, deb.file) for deb in debs},
    }


def _dockerfile(stack: Stack, target: Target) -> str:
    return render.dockerfile("os", environment.of(stack, target))
