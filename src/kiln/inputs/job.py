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
    siblings: tuple[Target, ...] = ()  # the lock's other entries, whose versions it shares where it can
    follows: bool = False  # the siblings have the upgraded versions already

    def kept_from(self, name: str, key: str, line: str) -> list[Target]:
        """The entries that may give the model or file of this name, best first: those that were asked the same."""
        own = [self.previous] if self.previous and name not in self.upgraded else []
        siblings = list(self.siblings) if self.follows or name not in self.upgraded else []
        return [
            each for each in (own + siblings if self.is_own else siblings + own) if line in each.inputs.get(key, [])
        ]


def differing(request: Request, target: Target) -> list[str]:
    return [key for key, lines in request.items() if lines != target.inputs.get(key, [])]
