"""The `kiln` command. Each verb is a module here with `configure(parser)` and `run(args) -> Result`."""

from kiln.cli.command import main

__all__ = ["main"]
