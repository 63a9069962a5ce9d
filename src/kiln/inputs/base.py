"""The base image, on which every other kind of input is resolved. The engine keeps it, and not the store."""

from kiln.engine.session import Session
from kiln.formats.lockfile import Base, Target
from kiln.inputs.job import Job, Request, differing
from kiln.stack.model import Stack

_STUBS = "driver stubs"  # they are taken off the LD_LIBRARY_PATH that the SDK's scripts set


def request(stack: Stack) -> Request:
    system, scripts = stack.base, stack.base.env_scripts
    return {
        "base": [system.image, f"python {system.python}", *["adopted"] * system.adopt, *scripts],
        _STUBS: (stack.checks.selftest.driver_stubs or ["none"]) if scripts else [],
    }


def changes(stack: Stack, target: Target) -> list[str]:
    asked, on_path = request(stack), target.base.env.get("LD_LIBRARY_PATH", "").split(":")
    if _STUBS not in target.inputs and set(on_path).isdisjoint(stack.checks.selftest.driver_stubs):
        del asked[_STUBS]  # a lock of format 1 does not record them
    suite = stack.base.bootstrap.suite if stack.base.bootstrap else None
    return differing(asked, target) or ["base"] * (target.base.kind == "bootstrap" and target.base.suite != suite)


def is_replaced(stack: Stack, locked: Base, session: Session, *, may_switch: bool) -> bool:
    """What only the engine and KILN_BASE can tell."""
    from kiln.base import select  # slow to import, and `kiln render` needs only the above

    switches = may_switch and stack.base.bootstrap and locked.kind != "bootstrap" and select.is_bootstrap_asked()
    return bool(switches) or select.is_other(stack, locked, session)


def resolve(job: Job) -> Base:
    from kiln.base import select

    stack, previous = job.stack, job.previous
    if previous and not changes(stack, previous):
        # A bootstrap in a parent's lock, or in the one that kiln ships, says nothing of this site's registries.
        is_local_choice = job.is_own and (previous.os or not stack.identity.shipped)
        is_kept = job.locked or is_local_choice or previous.base.kind != "bootstrap"
        if is_kept and not is_replaced(stack, previous.base, job.session, may_switch=not job.locked):
            return previous.base
    return select.describe(stack, job.session, refresh=job.upgrade)
