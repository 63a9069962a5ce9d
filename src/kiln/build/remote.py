"""Building on another machine's BuildKit. The image comes back to the engine untagged, to be gated like any other."""

from dataclasses import dataclass

import msgspec

from kiln.base import select
from kiln.build import context, image_cache, render, stages, steps
from kiln.build.foundation import Foundation
from kiln.build.plan import Plan
from kiln.build.stages import Prepared
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.engine.remote_builder import Builder, Cache
from kiln.engine.transfer import push
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.formats.references import Reference
from kiln.registry.oras import Repository
from kiln.release import published, pull, resolve
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.errors import BadInput


def staging(prefix: str, site: Site) -> Repository:
    """Holds what has not been tested: OS stages, and images on their way back from a builder."""
    return Repository(f"{prefix}/staging", site)


def checked(cache: Cache) -> Cache:
    for where in filter(None, (cache.read, cache.write)):
        if "=" not in where and not (resolve.kind_of(where) == "remote" and Reference.parse(where).name == where):
            fix = "Write host/path with no tag, or buildx's own type=... form."
            raise BadInput("usage", f"`{where}` is not a repository for the cache", fix)
    return cache


@dataclass(frozen=True)
class Isolated:
    builder: Builder
    staging: Repository
    cache: Cache  # repositories, in which each stack, chip and platform has a tag

    def __call__(self, stack: Stack, target: Target, engine: Engine, *, locked: bool, use_cache: bool) -> Image:
        prepared, os_stage = prepare(stack, target, engine, self.staging, locked=locked, use_cache=use_cache)
        tag = f"untested-{prepared.fingerprint[:16]}"
        with stages.written_context(prepared, engine, use_cache=use_cache) as folder:
            log = home.folder("logs") / f"{folder.name}.log"
            arguments = prepared.arguments(os_stage)
            request = BuildRequest(folder, stack.platform, log, arguments=arguments, use_cache=use_cache)
            cache = Cache(_cache_of(stack, self.cache.read), _cache_of(stack, self.cache.write))

            def build_one(request: BuildRequest, title: str, is_last: bool) -> str:
                name = tag if is_last else f"{tag}-{request.target}"
                # One cache holds one build, and the first is the large one.
                its_cache = cache if request.target == "image" else Cache()
                self.builder.build(request, self.staging.reference(name), its_cache, f"{title} on {self.builder.name}")
                return published.require(self.staging, name, stack.platform).reference

            steps.build_in_turn(prepared.plan, request, engine.site, build_one)
        image = pull.download(engine, published.require(self.staging, tag, stack.platform))
        image_cache.record(engine, image, target=target, more=prepared.built_wheels)
        return image


def prepare(
    stack: Stack, target: Target, engine: Engine, staging: Repository, *, locked: bool, use_cache: bool
) -> tuple[Prepared, str]:
    """As stages.prepare, with the OS stage's reference in `staging`, by digest.

    Machines share one OS stage, or none could use another's cache above an unlocked one.
    """
    plan = Plan(stack, target.base, target)
    staged = published.find_before_push(staging, _os_tag(plan), stack.platform) if use_cache else None
    if staged:
        progress.say(f"OS stage: {staged.reference}")
        image = pull.download(engine, staged)
        name = f"{CACHE_REPOSITORY}/os:staged-{staged.config_digest.removeprefix('sha256:')[:16]}"
        engine.tag(image.id, name)
        image_cache.record(engine, image)
        # Only an adopted base is needed for its own sake: it is tested untouched.
        base = select.obtain(stack, target.base, engine, exactly=True).image if stack.base.adopt else image
        return Prepared.of(Foundation(plan, target, base, image, name), engine), staged.reference
    prepared = stages.prepare(stack, target, engine, locked=locked, use_cache=use_cache)
    push(engine, prepared.os_stage, staging.reference(_os_tag(prepared.plan)))
    return prepared, published.require(staging, _os_tag(prepared.plan), stack.platform).reference


def _os_tag(plan: Plan) -> str:
    """The same on every machine that has the same stack and lock."""
    base = msgspec.json.encode(plan.base).decode()
    return f"os-{context.os_key(plan, render.os_stage(render.dockerfile(plan)), base, plan.stack.platform.name)}"


def _cache_of(stack: Stack, where: str | None) -> str | None:
    if where is None or "=" in where:
        return where
    return f"{where}:{stack.vendor.name}-{stack.slug}-{stack.chip}-{stack.platform.arch}"
