"""The releases that a new entry keeps where they fit: the previous entry's, and other vendors'."""

from packaging.utils import canonicalize_name

from kiln.formats.lockfile import Package, Target
from kiln.inputs.job import Job
from kiln.resolver import superseded
from kiln.stack.schema import PUBLIC

NO_BINARY = "--no-binary"  # a key of the lock's `inputs`


def from_previous(job: Job) -> list[Package]:
    """The files of the previous entry that the new one keeps, where they fit."""
    if (previous := job.previous) is None:
        return []
    no_longer_built = set(previous.inputs.get(NO_BINARY, [])) - set(job.stack.dependencies.parsed.from_source)
    gone = superseded.packages(job.stack, previous, job.session.site)
    gone += [each for each in previous.sources if each.name in no_longer_built]
    return [each for each in files_of(previous) if each not in gone and not is_upgraded(job, each)]


def _shared(job: Job) -> list[Package]:
    every = (each for sibling in job.siblings for each in (*sibling.packages, *sibling.source_inputs))
    return [each for each in every if job.follows or not is_upgraded(job, each)]


def shared_versions(job: Job) -> dict[str, str]:
    public = (each for each in reversed(_shared(job)) if each.index == PUBLIC)
    return {each.name: each.version for each in public if each.name not in job.stack.dependencies.pins}


def shared_sources(job: Job) -> list[Package]:
    """So that a branch means one commit."""
    return [each for each in _shared(job) if each.commit]


def files_of(target: Target) -> list[Package]:
    return [*target.tools, *target.packages, *target.source_inputs]


def is_upgraded(job: Job, package: Package) -> bool:
    """What a source's build takes by URL moves with that source."""
    name = package.owner if package.url and package.owner else package.name
    return any(canonicalize_name(each) == name for each in job.upgraded)
