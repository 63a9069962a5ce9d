"""The [serve] table: how a stack's server starts. See docs/serving.md."""

from __future__ import annotations

import re

from kiln.util.toml import Table


class Serve(Table):
    command: list[str] = []  # {model}, {host} and {port} are filled in
    port: int = 8000
    health: str = "/health"  # answers 200 once the model is loaded
    timeout: float = 900  # seconds that this may take

    def __post_init__(self) -> None:
        if not 0 < self.port < 65536:
            raise ValueError("`port` must be from 1 to 65535")
        if not self.health.startswith("/"):
            raise ValueError("`health` must be a path that starts with /")
        if not self.timeout > 0:
            raise ValueError("`timeout` must be above zero")

    def words(self, *, model: str, host: str, port: int) -> list[str]:
        """The command with its blanks filled. Other braces are left alone, since arguments may hold JSON."""
        values = {"model": model, "host": host, "port": str(port)}
        return [re.sub(r"\{(model|host|port)\}", lambda blank: values[blank[1]], word) for word in self.command]
