"""The one list of the kinds of input. Locking, fetching and the build context all go through it."""

from typing import Protocol

from kiln.engine.session import Session
from kiln.formats.lockfile import Target
from kiln.inputs import base, debs, downloads, models, python, wheels
from kiln.inputs.job import Job, Request
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.util.files import Files


class Kind(Protocol):
    def request(self, stack: Stack) -> Request:
        """What the stack asks for, to be kept in the lock."""

    def changes(self, stack: Stack, target: Target, site: Site | None) -> list[str]:
        """Why the target's part no longer fits the stack, in words. Empty if it does."""

    def resolve(self, job: Job, target: Target) -> Target:
        """`target`, which has the parts of the kinds before this one, with its part too."""

    def fetch(self, stack: Stack, target: Target, session: Session) -> None:
        """Brings its part into the store."""

    def context_files(self, stack: Stack, target: Target, site: Site) -> Files:
        """Its files, by their names in the image's build context."""


# In the order of locking. Each may rest on those before it, and the largest downloads come last.
KINDS: tuple[Kind, ...] = (debs, python, wheels, downloads, models)


def requests(stack: Stack) -> Request:
    every = [base.request(stack), *(kind.request(stack) for kind in KINDS)]
    return {key: lines for request in every for key, lines in request.items() if lines}


def changes(stack: Stack, target: Target, site: Site | None = None) -> list[str]:
    """What has changed since the target was locked; empty if it is current."""
    return [*base.changes(stack, target), *(each for kind in KINDS for each in kind.changes(stack, target, site))]


def fetch_all(stack: Stack, target: Target, session: Session) -> None:
    for kind in KINDS:
        kind.fetch(stack, target, session)


def context_files(stack: Stack, target: Target, site: Site) -> Files:
    return {name: source for kind in KINDS for name, source in kind.context_files(stack, target, site).items()}
