"""The `kiln` command. Each verb is a module here with `configure(parser)` and `run(args) -> Result`."""

from __future__ import annotations

import os
import sys

from kiln.receipt import stored


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if "build" in words and (answer := stored.answer(words)):
        (said, output), status = answer, 0
    else:
        from kiln.cli import dispatch

        said, output, status = dispatch.answer(words)
    try:
        sys.stderr.write(said)
        print(output, end="", flush=True)
    except BrokenPipeError:  # `kiln list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
