"""The [serve] table: how a stack's server starts."""

import re
from typing import Annotated

from kiln.util.toml import Table, key


class Serve(Table):
    command: Annotated[list[str], key("Its command. {model}, {host} and {port} are filled in.", replaces=True)] = []
    port: Annotated[int, key("The port that it listens on.")] = 8000
    health: Annotated[str, key("The path that answers 200 once it is ready.")] = "/health"
    timeout: Annotated[float, key("Seconds that it may take to get ready.")] = 900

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
