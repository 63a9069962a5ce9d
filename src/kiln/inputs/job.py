"""What each kind of input is given to resolve its part of a lock."""

from dataclasses import dataclass

from kiln.engine.session import Session
from kiln.formats.lockfile import Target
from kiln.stack.model import Stack

# What a stack asks of one kind, by the keys of a lock's `inputs`.
Request = dict[str, list[str]]


@dataclass(frozen=True)
class Job:
    stack: Stack
    session: Session
    previous: Target | None = None  # whose versions are kept where they fit
    is_own: bool = False  # `previous` is this stack's entry, and not a parent's
    upgrade: bool = False  # take nothing from a cache
    upgraded: frozenset[str] = frozenset()  # the names whose versions are not kept
    locked: bool = False  # add the debs, and choose nothing else
    with_debs: bool = True


def differing(request: Request, target: Target) -> list[str]:
    return [key for key, lines in request.items() if lines != target.inputs.get(key, [])]
