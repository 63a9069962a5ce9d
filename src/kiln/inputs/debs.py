"""Debs: those that `apt` asks for, what they need, and a bootstrapped base's own."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from kiln.base import select
from kiln.engine import container
from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Os, Target
from kiln.inputs import deb_versions
from kiln.inputs.job import Job, Request, differing
from kiln.sandbox import os_stage
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import debs
from kiln.util import home
from kiln.util.errors import Finding, Unavailable
from kiln.util.files import Files, short_hash, write_atomically


def request(stack: Stack) -> Request:
    return {"apt for builds": stack.base.build_apt}  # the lock keeps `apt` itself beside the debs


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return ["apt"] if target.os and target.os.apt != stack.base.apt else differing(request(stack), target)


def resolve(job: Job, target: Target) -> Target:
    stack, previous, upgraded = job.stack, job.previous, deb_versions.upgraded_names(job)
    earlier = previous.os if previous and previous.base == target.base else None
    if previous and earlier and not upgraded and not changes(stack, previous, None):
        return replace(target, os=earlier)
    if not job.with_debs:
        return target
    bundled = None if job.upgrade or upgraded else from_bundle(stack, target.base)
    if bundled and (job.locked or job.session.site.offline):
        return replace(target, os=bundled)
    try:
        return replace(target, os=deb_versions.from_archives(job, target, earlier, upgraded))
    except Unavailable as error:
        if bundled and error.rule not in ("engine.lost", "disk.full"):
            return replace(target, os=bundled)
        fix = "`kiln lock --no-debs` locks all else, and the next build adds them."
        error.findings.append(
            Finding("note", "lock.no-debs", "the debs take an engine and apt's archives to lock", fix)
        )
        raise


def fetch(stack: Stack, target: Target, session: Session) -> None:
    def read_in_base(path: str) -> bytes | None:
        return container.read_file(session.engine(), select.obtain(stack, target.base, session.engine()), path)

    if target.os:
        debs.fetch(target.os.debs, session.site, read_in_base, target.os.date)


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    return os_stage.compiler_files(target)  # the OS stage has a context of its own


def dated(target: Target, current: Target | None) -> Target:
    """With today's date, which its images get, unless nothing else has changed."""
    if target.os is None or target.os.stage:
        return target
    if current and current.os and replace(target, os=replace(target.os, date=current.os.date)) == current:
        return current
    return replace(target, os=replace(target.os, date=deb_versions.today()))


def keep_from_bundle(system: Os, base: Base, platform: str) -> None:
    write_atomically(_bundle_record(system.apt, base, platform), msgspec.json.encode(system))


def from_bundle(stack: Stack, base: Base) -> Os | None:
    """For a site that reaches no archive: the debs of a bundle with this base and `apt`."""
    path = _bundle_record(stack.base.apt, base, stack.platform.name)
    return msgspec.json.decode(path.read_bytes(), type=Os) if path.exists() else None


def _bundle_record(wanted: list[str], base: Base, platform: str) -> Path:
    return home.folder("locks", "debs") / f"{short_hash(platform, base.digest or base.suite or '', *wanted)}.json"
