"""Python packages: wheels, the sources that wheels are built from, local projects, and the tools of those builds."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kiln.dockerfile import installer
from kiln.engine.session import Session
from kiln.formats.lockfile import Package, Target
from kiln.inputs import preferences
from kiln.inputs.job import Job, Request, differing
from kiln.resolver import projects, superseded
from kiln.sandbox import source_wheel
from kiln.site.config import Site
from kiln.stack.direct_urls import DirectUrl
from kiln.stack.model import Stack
from kiln.store import locked
from kiln.store.indexes import Indexes
from kiln.util import progress
from kiln.util.files import Files, short_hash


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
        preferences.NO_BINARY: sorted(set(asked.parsed.from_source)),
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

    known = {each.name for each in preferences.from_previous(job)} & set(job.stack.dependencies.pins)
    preflight.require_indexes(Indexes(job.stack, job.session.site), known)


def resolve(job: Job, target: Target) -> Target:
    from kiln.resolver.resolve import resolve  # slow to import

    if (kept := job.previous) and _still_fits(job, kept, target):
        return replace(
            target, projects=kept.projects, packages=kept.packages, tools=kept.tools, source_inputs=kept.source_inputs
        )
    earlier, shared = preferences.from_previous(job), preferences.shared_versions(job)
    own = {each.name: each.version for each in earlier if job.is_own}
    # A sibling's version outranks a parent's, and not the entry's own.
    preferred = [each for each in earlier if each.name in own or shared.get(each.name) in (None, each.version)]

    def keeping(packages: list[Package]) -> Target:
        return resolve(job.stack, job.session, target, [*packages, *preferences.shared_sources(job)], shared)

    with progress.step(f"lock {job.stack.id} for {job.stack.platform}"):
        resolved = keeping(preferred)
        # What could not stay where it was may still go where a sibling has it.
        now = resolved.versions
        moved = {name for name in now.keys() & own.keys() & shared.keys() if now[name] not in (own[name], shared[name])}
        return keeping([each for each in preferred if each.name not in moved]) if moved else resolved


def fetch(stack: Stack, target: Target, session: Session) -> None:
    locked.fetch([*target.packages, *target.tools, *target.source_inputs], Indexes(stack, session.site))


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    built = {each.name: source_wheel.path_of(stack, target, each) for each in target.sources}
    return installer.wheel_files(stack, [*target.packages, *(each for each in target.tools if not each.owner)], built)


def _still_fits(job: Job, previous: Target, target: Target) -> bool:
    before, now = (
        (each.inputs["base"], each.base.glibc, each.base.installed, each.base.programs) for each in (previous, target)
    )
    is_upgraded = any(preferences.is_upgraded(job, each) for each in preferences.files_of(previous))
    return job.is_own and before == now and not is_upgraded and not changes(job.stack, previous, job.session.site)


def _met_by_folders(stack: Stack) -> list[str]:
    """So that a wheel put there later takes over from the public one."""
    files = (path.name for folder in stack.dependencies.wheels for path in Path(folder).glob("*.whl"))
    if present := {canonicalize_name(file.partition("-")[0]) for file in files}:
        return sorted(present & {canonicalize_name(Requirement(line).name) for line in stack.dependencies.lines})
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
