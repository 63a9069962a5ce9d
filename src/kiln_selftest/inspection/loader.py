"""Where the dynamic loader looks for a library that a binary gives no path for."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

_CACHE = Path("/etc/ld.so.cache")
_TRUSTED = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")


def environment_folders(env: Mapping[str, str]) -> list[str]:
    return [os.path.normpath(entry) for entry in env.get("LD_LIBRARY_PATH", "").split(":") if entry]


def cached_libraries() -> list[str]:
    """Every path that ldconfig recorded. They are plain strings in each format of its cache."""
    try:
        return [os.fsdecode(path) for path in re.findall(rb"(?<=\0)/[^\0]+", _CACHE.read_bytes())]
    except OSError:
        return []


def trusted_folders() -> list[str]:
    triplet = f"{os.uname().machine}-linux-gnu"
    return [f"/lib/{triplet}", f"/usr/lib/{triplet}", *_TRUSTED]


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def stubs_needed(stub_folders: list[str], driver_libraries: list[str], env: Mapping[str, str]) -> list[str]:
    """The folders of driver stubs, unless the loader can find a real library that one stands in for."""
    folders = [folder for folder in stub_folders if os.path.isdir(folder)]
    stubs = {path for folder in folders for path in Path(folder).iterdir()}
    names = {stub.name for stub in stubs if matches(stub.name, driver_libraries)}
    searched = [*environment_folders(env), *trusted_folders()]
    candidates = [Path(folder, name) for folder in searched for name in names]
    candidates += [path for path in map(Path, cached_libraries()) if path.name in names]
    # A runtime leaves empty files where it would mount the driver.
    found = {path.resolve() for path in candidates if path.is_file() and path.stat().st_size}
    return [] if found - {stub.resolve() for stub in stubs} else folders


def placeholders(driver_libraries: list[str], env: Mapping[str, str]) -> list[str]:
    """The empty files that an image has in place of a driver's library, where no real copy has been added."""
    folders = {*environment_folders(env), *trusted_folders(), *map(os.path.dirname, cached_libraries())}
    found: set[str] = set()
    for pattern in driver_libraries:
        files = [path for folder in folders for path in Path(folder).glob(pattern) if path.is_file()]
        if not any(path.stat().st_size for path in files):
            found.update(path.name for path in files)
    return sorted(found)
