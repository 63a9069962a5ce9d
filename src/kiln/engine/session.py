"""Site config and a lazily connected engine for one command."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from kiln.site.config import Site
from kiln.util import home

if TYPE_CHECKING:
    from kiln.engine.base import Engine


class Session:
    def __init__(self, site: Site, cleanup: ExitStack) -> None:
        self.site = site
        self._cleanup = cleanup
        self._engine: Engine | None = None

    @property
    def has_engine(self) -> bool:
        """Whether this command has had to connect."""
        return self._engine is not None

    def engine(self) -> Engine:
        if self._engine is None:
            from kiln.engine.connect import connect

            self._engine = self._cleanup.enter_context(connect(self.site))
        return self._engine


@contextmanager
def open_session(*, offline: bool = False) -> Iterator[Session]:
    site = Site.load(offline=offline)
    with home.in_use(), ExitStack() as cleanup:
        yield Session(site, cleanup)
