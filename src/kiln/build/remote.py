"""Building on another machine's BuildKit. The image comes back to the engine untagged, to be gated like any other."""

from dataclasses import dataclass, replace

import msgspec

from kiln.build import image
from kiln.build.image import BuildInputs
from kiln.engine import image_cache
from kiln.engine.base import Engine, Image
from kiln.engine.remote_builder import Builder, Cache
from kiln.engine.transfer import push
from kiln.formats.lockfile import Target
from kiln.formats.names import CACHE_REPOSITORY
from kiln.formats.references import Reference
from kiln.registry.oras import Repository
from kiln.release import published, pull, resolve
from kiln.sandbox import os_stage
from kiln.sandbox.os_stage import OsStage
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.util import progress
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
class RemoteBuilder:
    builder: Builder
    staging: Repository
    cache: Cache  # repositories, in which each stack, chip and platform has a tag

    def os_stage(self, stack: Stack, target: Target, engine: Engine, *, use_cache: bool) -> OsStage:
        return staged_os(stack, target, engine, self.staging, use_cache=use_cache)

    def build(self, inputs: BuildInputs, engine: Engine, *, use_cache: bool) -> Image:
        stack, tag, earlier = inputs.stack, f"untested-{inputs.digest()[:16]}", dict[str, str]()
        cache = Cache(_cache_of(stack, self.cache.read), _cache_of(stack, self.cache.write))
        with image.build_context(inputs) as folder:
            for stage, request in image.requests(inputs, folder, engine, use_cache=use_cache):
                name = tag if stage is inputs.plan.service.stages[-1] else f"{tag}-{stage.name}"
                request = replace(request, arguments=inputs.arguments | earlier)
                title = f"{image.title(stack, stage)} on {self.builder.name}"
                # One cache holds one build, and the first is the large one.
                self.builder.build(request, self.staging.reference(name), Cache() if earlier else cache, title)
                built = published.require(self.staging, name, stack.platform)
                earlier[stage.argument] = built.reference
        image_cache.record(engine, downloaded := pull.download(engine, built), blobs=inputs.blobs)
        return downloaded


def staged_os(stack: Stack, target: Target, engine: Engine, staging: Repository, *, use_cache: bool) -> OsStage:
    """The OS stage, by its digest in `staging`. Machines share one, or none could use another's cache above it."""
    tag = f"os-{os_stage.key(stack, target, msgspec.json.encode(target.base).decode(), stack.platform.name)}"
    if not (use_cache and (staged := published.find_before_push(staging, tag, stack.platform))):
        local = os_stage.build(stack, target, engine, use_cache=use_cache).image
        push(engine, local, staging.reference(tag))
        return OsStage(local, published.require(staging, tag, stack.platform).reference)
    progress.say(f"OS stage: {staged.reference}")
    pulled = pull.download(engine, staged)
    engine.tag(pulled.id, f"{CACHE_REPOSITORY}/os:staged-{staged.config_digest.removeprefix('sha256:')[:16]}")
    image_cache.record(engine, pulled)
    return OsStage(pulled, staged.reference)


def _cache_of(stack: Stack, where: str | None) -> str | None:
    if where is None or "=" in where:
        return where
    return f"{where}:{stack.vendor.name}-{stack.slug}-{stack.chip}-{stack.platform.arch}"
