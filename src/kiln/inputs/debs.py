"""Debs: those that `apt` asks for, what they need, and a bootstrapped base's own."""

import datetime
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from kiln.base import bootstrap, select, system
from kiln.dockerfile import context
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Deb, Os, Target
from kiln.inputs.job import Job, Request, differing
from kiln.sandbox import apt_plan, os_stage
from kiln.sandbox.apt_plan import AptPlan
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import debs
from kiln.util import home
from kiln.util.errors import BadInput, Finding, Refused, Unavailable, did_you_mean
from kiln.util.files import Files, short_hash, write_atomically

_DPKG_STATUS = "/var/lib/dpkg/status"
_PLAN_LASTS = 3600  # seconds


def request(stack: Stack) -> Request:
    return {"apt for builds": stack.base.build_apt}  # the lock keeps `apt` itself beside the debs


def changes(stack: Stack, target: Target, site: Site | None) -> list[str]:
    return ["apt"] if target.os and target.os.apt != stack.base.apt else differing(request(stack), target)


def resolve(job: Job, target: Target) -> Target:
    stack, previous, upgraded = job.stack, job.previous, _upgraded(job)
    earlier = previous.os if previous and previous.base == target.base else None
    if previous and earlier and not upgraded and not changes(stack, previous, None):
        return replace(target, os=earlier)
    if not job.with_debs:
        return target
    bundled = None if job.upgrade or upgraded else from_bundle(stack, target.base)
    if bundled and (job.locked or job.session.site.offline):
        return replace(target, os=bundled)
    try:
        return replace(target, os=_from_archives(job, target, earlier, upgraded))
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


def today() -> str:
    return datetime.datetime.now(datetime.timezone.utc).date().isoformat()


def keep_from_bundle(system: Os, base: Base, platform: str) -> None:
    write_atomically(_bundle_record(system.apt, base, platform), msgspec.json.encode(system))


def from_bundle(stack: Stack, base: Base) -> Os | None:
    """For a site that reaches no archive: the debs of a bundle with this base and `apt`."""
    path = _bundle_record(stack.base.apt, base, stack.platform.name)
    return msgspec.json.decode(path.read_bytes(), type=Os) if path.exists() else None


def _bundle_record(wanted: list[str], base: Base, platform: str) -> Path:
    return home.folder("locks", "debs") / f"{short_hash(platform, base.digest or base.suite or '', *wanted)}.json"


def _upgraded(job: Job) -> set[str]:
    """Only apt knows the debs of a base, so it gets each name that is not known as something else."""
    if job.previous is None:
        return set()
    kinds = {each.name: each.kind for each in reversed([*job.previous.artifacts()])}
    others = {*kinds, *job.previous.base.installed, *job.stack.dependencies.pins}
    names = {
        name for name in job.upgraded if kinds.get(name) == "deb" or others.isdisjoint({name, canonicalize_name(name)})
    }
    if pinned := next((line for line in job.stack.base.apt if "=" in line and line.partition("=")[0] in names), None):
        raise Refused("lock.pinned", f"`apt` has {pinned}, and no upgrade moves it", "Change that line.")
    return names


def _from_archives(job: Job, target: Target, earlier: Os | None, upgraded: set[str]) -> Os:
    """`earlier` is for this base, and keeps its versions."""
    stack, engine, site = job.stack, job.session.engine(), job.session.site
    engine_build.require_builder(engine)
    earlier, anew = earlier or Os([], today()), job.upgrade or bool(upgraded)
    of_base = earlier.of_base
    # They move only together, and only once the archive has dropped one. Until then an upgrade lies over them.
    debian = stack.base.bootstrap if target.base.kind == "bootstrap" else None
    if debian and (not of_base or _dropped(of_base, site, lambda path: None, earlier.date, may_move=anew)):
        key = short_hash(debian.suite, stack.platform.name, repr(site.settings.apt))
        of_base = _recent(key, anew, lambda: AptPlan(bootstrap.lock(debian, stack.platform, site))).debs
    image = select.obtain(stack, target.base, engine, of_base)
    read_in_base = partial(container.read_file, engine, image)
    if stack.base.apt and read_in_base(_DPKG_STATUS) is None:
        raise _not_debian(stack, target.base)
    kept = earlier.added if earlier.of_base == of_base else []
    for_builds = earlier.of_builds if earlier.of_base == of_base and stack.base.build_apt else []
    moving = upgraded | _dropped([*kept, *for_builds], site, read_in_base, earlier.date, may_move=anew)

    def ask(wanted: list[str], present: list[Deb]) -> AptPlan:
        if not (present or moving) and _has_all(wanted, read_in_base):
            return AptPlan([])
        files = apt_plan.request(stack, target, wanted, present, moving)
        key = context.digest(files, *image.layers, repr(site.settings.apt))
        plan = _recent(key, anew, partial(apt_plan.run, files, stack, target.base, image, engine, present))
        debs.fetch(plan.debs, site, read_in_base, earlier.date)
        return plan

    plan = ask(stack.base.apt, kept)
    if stack.base.build_apt:  # a second plan, on top of the image's
        present = list({deb.name: deb for deb in (*kept, *plan.debs, *for_builds)}.values())
        whole, in_image = ask([*stack.base.apt, *stack.base.build_apt], present), {deb.sha256 for deb in plan.debs}
        plan.debs += [replace(deb, layer="build") for deb in whole.debs if deb.sha256 not in in_image]
    for name in sorted(upgraded - {*plan.installed, *(deb.name for deb in plan.debs)}):
        known = [each.name for each in (job.previous or target).artifacts()]
        raise BadInput("usage", f"the lock has no package {name}", did_you_mean(name, known) or "Check the name.")
    release = system.system_name(system.system_of(engine, image))
    in_base = {} if of_base else {each.name: f"{each.version} {each.source}".strip() for each in _in(read_in_base)}
    return Os(stack.base.apt, today(), [*of_base, *plan.debs], release, in_base=in_base)


def _not_debian(stack: Stack, base: Base) -> Refused:
    names = [line.partition("=")[0] for line in stack.base.apt]
    message = f"{stack.base.image} is {base.os}, which has no apt, and the stack asks for {', '.join(names)}"
    dropped = ", ".join(f'"!{name}"' for name in names)
    return Refused("apt.absent", message, f"Use its Ubuntu tag. Or, if it has all that, write apt = [{dropped}].")


def _dropped(kept: list[Deb], site: Site, read_in_base: debs.ReadInBase, date: str, *, may_move: bool) -> set[str]:
    """Fetches them. Any upgrade also moves those that can no longer be had."""
    try:
        debs.fetch(kept, site, read_in_base, date)
    except debs.Dropped as error:
        if not may_move:
            raise
        return {deb.name for deb in error.debs}
    return set()


def _has_all(wanted: list[str], read_in_base: debs.ReadInBase) -> bool:
    return set(wanted) <= {line for each in _in(read_in_base) for line in (each.name, f"{each.name}={each.version}")}


def _in(read_in_base: debs.ReadInBase) -> list[system.Installed]:
    return system.debian_packages((read_in_base(_DPKG_STATUS) or b"").decode(errors="replace"))


def _recent(key: str, anew: bool, ask: Callable[[], AptPlan]) -> AptPlan:
    path = home.folder("cache", "apt") / f"{key[:32]}.json"
    with home.mutex(f"apt-{key[:16]}", waiting_for="another kiln to ask apt"):
        if anew or not path.exists() or time.time() - path.stat().st_mtime > _PLAN_LASTS:
            write_atomically(path, msgspec.json.encode(ask()))
        return msgspec.json.decode(path.read_bytes(), type=AptPlan)
