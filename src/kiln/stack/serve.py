"""The [serve] table: how a stack's server starts."""

from __future__ import annotations

from kiln.decode import Table


class Serve(Table):
    command: list[str] = []
    port: int = 8000
