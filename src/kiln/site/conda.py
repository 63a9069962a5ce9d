"""The channel in $KILN_CHANNEL, which may hold a password and so stays off the command line.

python -m kiln.site.conda install PREFIX CACHE SPEC...          installs for this host
python -m kiln.site.conda solve SUBDIR CACHE SPEC...            prints the records that another host would install
python -m kiln.site.conda unpack FOLDER CACHE PREFIX FILE...    unpacks these packages as they will lie at PREFIX
python -m kiln.site.conda url - CACHE                           prints the channel's URL
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler

# What is assumed of a host that cannot be asked: the oldest enterprise Linux that runs Python 3.10 well.
_UNSEEN_HOST = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}


async def install(prefix: str, cache: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        [os.environ["KILN_CHANNEL"]],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


async def solve(subdir: str, cache: Path, specs: list[str]) -> None:
    any_build: Any = getattr(rattler, "BuildString", str)("0")  # earlier releases take plain text
    records = await rattler.solve(
        [os.environ["KILN_CHANNEL"]],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        platforms=[subdir, "noarch"],  # type: ignore[list-item]
        virtual_packages=[
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), any_build)
            for name, version in _UNSEEN_HOST.items()
        ],
    )
    listed = [{**json.loads(each.to_json()), "fn": each.file_name, "url": each.url} for each in records]
    print(json.dumps(listed), flush=True)


async def unpack(folder: str, cache: Path, words: list[str]) -> None:
    prefix, *files = words
    records = [await rattler.RepoDataRecord.from_package_archive(file) for file in files]
    options: dict[str, Any] = {"execute_link_scripts": False, "show_progress": False}
    await rattler.install(records, folder, cache_dir=cache / "packages", alternative_target_prefix=prefix, **options)


async def url(*_: object) -> None:
    print(rattler.Channel(os.environ["KILN_CHANNEL"]).base_url, flush=True)


if __name__ == "__main__":
    verb, where, cache, *specs = sys.argv[1:]
    verbs: dict[str, Any] = {"install": install, "solve": solve, "unpack": unpack, "url": url}
    status = 0
    try:
        asyncio.run(verbs[verb](where, Path(cache), specs))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        status = 1
    # rattler's worker threads can abort an interpreter that is shutting down.
    os._exit(status)
