"""Python packages: wheels, the sources that wheels are built from, local projects, and the tools of those builds."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.dockerfile import installer
from kiln.engine.session import Session
from kiln.formats.lockfile import Package, Target
from kiln.inputs.job import Job, Request, differing
from kiln.resolver import projects, superseded
from kiln.sandbox import source_wheel
from kiln.site.config import Site
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.model import Stack
from kiln.stack.schema import PUBLIC
from kiln.store import locked
from kiln.store.indexes import Indexes
from kiln.util import progress
from kiln.util.files import Files, short_hash

_NO_BINARY = "--no-binary"


def request(stack: Stack) -> Request:
    asked = stack.dependencies
    return {
        "pins": [f"{name}=={asked.pins[name]} from {asked.index_of(name)}" for name in sorted(asked.pins)],
        **{f"{layer} requirements": sorted(lines) for layer, lines in asked.requirements.items()},
        "requirements in `wheels`": _met_by_folders(stack),
        "constraints": sorted(asked.constraints),
        "overrides": sorted(asked.overrides),
        "exclude": sorted(asked.exclude),
        "ops tools": sorted(asked.ops.requirements),
        "provides": sorted(f"{name} for {other}" for name, other in asked.provides.items()),
        "overlays": sorted(f"{name} over {other}" for name, other in asked.overlays.items()),
        "URLs": sorted(f"{each.requirement or ''} {_with_hash(each)}".strip() for each in asked.parsed.direct_urls),
        _NO_BINARY: sorted(set(asked.parsed.from_source)),
        "builds": sorted(_build_inputs(stack)),
        "patched packages": sorted(asked.patches),
        "projects": [short_hash(*projects.metadata_fingerprint(path)) for path in projects.of(stack)],
    }


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    """The dearer questions are asked only where the cheaper ones find nothing."""
    return (
        differing(request(stack), target)
        or [package.file for package in superseded.packages(stack, target, site)]
        or [f"the metadata of {name}" for name in superseded.projects(stack, target, site)]
    )


def require_indexes(job: Job) -> None:
    from kiln.resolver import preflight  # slow to import

    known = {each.name for each in _preferences(job)} & set(job.stack.dependencies.pins)
    preflight.require_indexes(Indexes(job.stack, job.session.site), known)


def resolve(job: Job, target: Target) -> Target:
    from kiln.resolver.resolve import resolve  # slow to import

    if (kept := job.previous) and _still_fits(job, kept, target):
        return replace(
            target, projects=kept.projects, packages=kept.packages, tools=kept.tools, source_inputs=kept.source_inputs
        )
    shared = _shared_versions(job)
    with progress.step(f"lock {job.stack.id} for {job.stack.platform}"):
        preferences = _preferences(job)
        own = {each.name: each.version for each in preferences if job.is_own}
        preferences = [
            each for each in preferences if each.name in own or shared.get(each.name, each.version) == each.version
        ]
        resolved = resolve(job.stack, job.session, target, [*preferences, *_shared_sources(job)], shared)
        # What could not stay where it was may still go where a sibling has it.
        moved = {
            name
            for name, version in resolved.versions.items()
            if own.get(name, version) != version != shared.get(name, version)
        }
        if moved:
            preferences = [each for each in preferences if each.name not in moved]
            resolved = resolve(job.stack, job.session, target, [*preferences, *_shared_sources(job)], shared)
    return resolved


def fetch(stack: Stack, target: Target, session: Session) -> None:
    locked.fetch([*target.packages, *target.tools, *target.source_inputs], Indexes(stack, session.site))


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    built = {each.name: source_wheel.path_of(stack, target, each) for each in target.sources}
    return installer.wheel_files(stack, [*target.packages, *(each for each in target.tools if not each.owner)], built)


def _still_fits(job: Job, previous: Target, target: Target) -> bool:
    before, now = (
        (each.inputs["base"], each.base.glibc, each.base.installed, each.base.programs) for each in (previous, target)
    )
    is_upgraded = any(_is_upgraded(job, each) for each in _files_of(previous))
    return job.is_own and before == now and not is_upgraded and not changes(job.stack, previous, job.session.site)


def _preferences(job: Job) -> list[Package]:
    """The files of the previous entry that the new one keeps, where they fit."""
    if (previous := job.previous) is None:
        return []
    no_longer_built = set(previous.inputs.get(_NO_BINARY, [])) - set(job.stack.dependencies.parsed.from_source)
    gone = superseded.packages(job.stack, previous, job.session.site)
    gone += [each for each in previous.sources if each.name in no_longer_built]
    return [each for each in _files_of(previous) if each not in gone and not _is_upgraded(job, each)]


def _shared(job: Job) -> list[Package]:
    every = (each for sibling in job.siblings for each in (*sibling.packages, *sibling.source_inputs))
    return [each for each in every if job.follows or not _is_upgraded(job, each)]


def _shared_versions(job: Job) -> dict[str, str]:
    public = (each for each in reversed(_shared(job)) if each.index == PUBLIC)
    return {each.name: each.version for each in public if each.name not in job.stack.dependencies.pins}


def _shared_sources(job: Job) -> list[Package]:
    """So that a branch means one commit."""
    return [each for each in _shared(job) if each.commit]


def _files_of(target: Target) -> list[Package]:
    return [*target.tools, *target.packages, *target.source_inputs]


def _is_upgraded(job: Job, package: Package) -> bool:
    """What a source's build takes by URL moves with that source."""
    name = package.owner if package.url and package.owner else package.name
    return any(canonicalize_name(each) == name for each in job.upgraded)


def _met_by_folders(stack: Stack) -> list[str]:
    """So that a wheel put there later takes over from the public one."""
    files = (path.name for folder in stack.dependencies.wheels for path in Path(folder).glob("*.whl"))
    if present := {canonicalize_name(file.partition("-")[0]) for file in files}:
        lines = (line for layer in stack.dependencies.requirements.values() for line in layer)
        return sorted(present & {canonicalize_name(Requirement(line).name) for line in lines})
    return []


def _build_inputs(stack: Stack) -> Iterator[str]:
    for name, build in stack.dependencies.builds.items():
        yield from (f"{name}: {line}" for line in build.requirements)
        yield from (f"{name}: setting {short_hash(each)}" for each in build.config_settings)
        yield from (
            f"{name}: {folder} from {_with_hash(url)}" for folder, url in stack.dependencies.inputs_of(name).items()
        )
        yield f"{name}: variables {short_hash(repr(sorted(build.env.items())))}"


def _with_hash(direct_url: DirectUrl) -> str:
    return f"{direct_url} {direct_url.sha256 or ''}".strip()
