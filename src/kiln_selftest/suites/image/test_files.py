"""Is each installed file the one that its package shipped?"""

import os
import stat
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

from kiln_selftest.inspection import installed
from kiln_selftest.inspection.installed import Package, RecordedFile
from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import note, require_none, require_none_of_packages, warn

_BATCH = 64


def _owners(manifest: Manifest) -> dict[str, list[tuple[Package, RecordedFile]]]:
    owners = defaultdict(list)
    for package in installed.of_the_stack(manifest):
        for file in package.files:
            if file.digest:
                owners[file.path].append((package, file))
    return owners


def _covers(upper: Package, lower: Package, manifest: Manifest) -> bool:
    if manifest.overlays.get(upper.name) == lower.name:
        return True
    # A foreign image declares nothing, but whoever requires a package and has its files means to.
    return manifest.foreign and any(requirement.name == lower.name for requirement in upper.requires)


def _some(names: list[str]) -> str:
    first = ", ".join(sorted(names)[:3])
    return f"{len(names)} file{'s' * (len(names) > 1)}: {first}{', ...' * (len(names) > 3)}"


def test_records(manifest: Manifest) -> None:
    expected = [
        (package, file)
        for owners in _owners(manifest).values()
        for package, file in owners
        if not any(other is not package and _covers(other, package, manifest) for other, _ in owners)
    ]
    batches = [expected[start : start + _BATCH] for start in range(0, len(expected), _BATCH)]
    damaged = defaultdict(list)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:  # hashing releases the GIL
        states = pool.map(lambda batch: [_state(file) for _, file in batch], batches)
        for (package, file), state in zip(expected, (s for batch in states for s in batch), strict=True):
            if state:
                damaged[package, state].append(file.name)
    require_none_of_packages(
        {f"{package} has {state} {_some(names)}": [package.name] for (package, state), names in damaged.items()},
        fix="something overwrote or removed them after installation; an overlay must be installed last",
    )
    note(f"{len(expected)} files")


def _state(file: RecordedFile) -> str | None:
    try:
        return None if installed.has_digest(file.path, file.digest) else "changed"
    except FileNotFoundError:
        return "lost"
    except OSError:
        return "made unreadable"
    except ValueError:
        return "recorded no usable hash for"


def test_ownership(manifest: Manifest) -> None:
    contested = defaultdict(list)
    for owners in _owners(manifest).values():
        for (one, file), (other, other_file) in combinations(sorted(owners, key=lambda o: o[0].name), 2):
            declared = _covers(one, other, manifest) or _covers(other, one, manifest)
            if one is not other and file.digest != other_file.digest and not declared:
                contested[one, other].append(file.name)
    faults = {
        f"{one} and {other} both own, with different contents, {_some(names)}": [one.name, other.name]
        for (one, other), names in contested.items()
    }
    sites = {package.site for package in installed.of_the_stack(manifest)}
    faults |= {
        f"{one.name} is installed twice in {one.site}: {' and '.join(sorted([one.version, other.version]))}": [one.name]
        for one, other in combinations(installed.every_copy(), 2)
        if (one.name, one.site) == (other.name, other.site) and one.site in sites
    }
    require_none_of_packages(faults, fix="keep only one, or declare an overlay in the stack")


def test_permissions(manifest: Manifest) -> None:
    """Kubernetes may run the image as any UID."""
    files = {os.path.realpath(sys.executable), *_owners(manifest)}
    folders = {str(parent) for folder in set(map(os.path.dirname, files)) for parent in Path(folder, "x").parents}
    closed = sorted(folder for folder in folders if _lacks(folder, stat.S_IXOTH))
    outermost = [folder for folder in closed if not any(folder.startswith(f"{other}/") for other in closed)]
    faults = [f"other users cannot enter {folder}" for folder in outermost]
    inside = tuple(f"{folder}/" for folder in outermost)
    if unreadable := [path for path in files if not path.startswith(inside) and _lacks(path, stat.S_IROTH)]:
        faults.append(f"other users cannot read {_some(unreadable)}")
    if faults and manifest.foreign:
        warn("\n".join([*faults, "Run this image as its own user only."]))
    require_none(faults, fix="chmod -R a+rX")


def _lacks(path: str, permission: int) -> bool:
    try:
        return not os.stat(path).st_mode & permission
    except OSError:  # image.records reports it
        return False
