"""The `kiln` command. Each verb is a module here with `configure(parser)` and `run(args) -> Result`."""

from __future__ import annotations

import os
import sys

from kiln.cli import dispatch


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    said, output, status = dispatch.answer(words)
    try:
        sys.stderr.write(said)
        print(output, end="", flush=True)
    except BrokenPipeError:  # `kiln list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
