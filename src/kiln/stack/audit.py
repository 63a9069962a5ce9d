"""A stack's [audit] table."""

import datetime
from typing import Annotated, Literal

from kiln.util.toml import Table, key

Threshold = Literal["low", "medium", "high", "critical"]


class Waiver(Table):
    reason: str
    until: datetime.date  # its last day, in UTC

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a waiver needs a reason")

    @property
    def has_expired(self) -> bool:
        return self.until < datetime.datetime.now(datetime.timezone.utc).date()


class Policy(Table):
    fail_on: Annotated[
        Threshold | None, key("A build gives no tag with a vulnerability this severe, or with an unrated one.")
    ] = None
    ignore_unfixed: Annotated[
        bool, key("Only warn of a vulnerability that no release fixes yet. Without `fail_on`, that is always so.")
    ] = False
    waive: Annotated[
        dict[str, Waiver], key('An advisory\'s id or alias, with { reason = "...", until = 2027-01-31 }.')
    ] = {}
