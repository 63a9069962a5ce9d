"""Apart from `base`, so that a host can be examined without importing an engine's client."""

from typing import NamedTuple


class Abilities(NamedTuple):
    """What the engine can do about devices."""

    runtimes: frozenset[str] = frozenset()
    hooks: bool = False
    cdi: bool = False
