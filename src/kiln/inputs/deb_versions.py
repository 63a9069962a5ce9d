"""Choosing the debs of a lock: apt is asked, with the earlier versions kept wherever nothing moves them."""

import datetime
import time
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from kiln.base import bootstrap, select, system
from kiln.dockerfile import context
from kiln.engine import build as engine_build
from kiln.engine import container
from kiln.formats.lockfile import Base, Deb, Os, Target
from kiln.inputs.job import Job
from kiln.sandbox import apt_plan
from kiln.sandbox.apt_plan import AptPlan
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.store import debs
from kiln.util import home
from kiln.util.errors import BadInput, Refused, did_you_mean
from kiln.util.files import short_hash, write_atomically

_DPKG_STATUS = "/var/lib/dpkg/status"
_PLAN_LASTS = 3600  # seconds


def today() -> str:
    return datetime.datetime.now(datetime.timezone.utc).date().isoformat()


def upgraded_names(job: Job) -> set[str]:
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


def from_archives(job: Job, target: Target, earlier: Os | None, upgraded: set[str]) -> Os:
    """`earlier` is for this base, and keeps its versions."""
    stack, engine, site = job.stack, job.session.engine(), job.session.site
    engine_build.require_builder(engine)
    earlier, anew = earlier or Os([], today()), job.upgrade or bool(upgraded)
    of_base = _of_bootstrap(job, earlier, anew) if target.base.kind == "bootstrap" else earlier.of_base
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
    in_base = (
        {} if of_base else {each.name: f"{each.version} {each.source}".strip() for each in _installed(read_in_base)}
    )
    return Os(stack.base.apt, today(), [*of_base, *plan.debs], release, in_base=in_base)


def _of_bootstrap(job: Job, earlier: Os, anew: bool) -> list[Deb]:
    """They move only together, and only once the archive has dropped one. Until then an upgrade lies over them."""
    debian, platform, site, kept = job.stack.base.bootstrap, job.stack.platform, job.session.site, earlier.of_base
    if not debian or (kept and not _dropped(kept, site, lambda path: None, earlier.date, may_move=anew)):
        return kept
    key = short_hash(debian.suite, platform.name, repr(site.settings.apt))
    return _recent(key, anew, lambda: AptPlan(bootstrap.lock(debian, platform, site))).debs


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
    return set(wanted) <= {
        line for each in _installed(read_in_base) for line in (each.name, f"{each.name}={each.version}")
    }


def _installed(read_in_base: debs.ReadInBase) -> list[system.Installed]:
    return system.debian_packages((read_in_base(_DPKG_STATUS) or b"").decode(errors="replace"))


def _recent(key: str, anew: bool, ask: Callable[[], AptPlan]) -> AptPlan:
    path = home.folder("cache", "apt") / f"{key[:32]}.json"
    with home.mutex(f"apt-{key[:16]}", waiting_for="another kiln to ask apt"):
        if anew or not path.exists() or time.time() - path.stat().st_mtime > _PLAN_LASTS:
            write_atomically(path, msgspec.json.encode(ask()))
        return msgspec.json.decode(path.read_bytes(), type=AptPlan)
