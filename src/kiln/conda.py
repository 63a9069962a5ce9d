"""`python -m kiln.conda PREFIX CACHE SPEC...` installs packages from the channel in $KILN_CHANNEL.

The channel may hold a password, so it stays off the command line.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, cache: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        [os.environ["KILN_CHANNEL"]],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    # rattler's worker threads can abort an interpreter that is shutting down.
    os._exit(status)
