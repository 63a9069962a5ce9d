"""pylock.toml, by PEP 751. `Pylock.select` is for one interpreter, and these lines must serve every image."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from kiln.stack.project_locks.entries import ProjectLock, condition, hash_options, path_line, require_known
from kiln.util.digests import sha256_of
from kiln.util.errors import BadInput
from kiln.util.platforms import PLATFORMS

if TYPE_CHECKING:
    from packaging.pylock import Package

# How PyPI and its mirrors lay files out. pip names no index, and such a file is found on any of them by its hash.
_ON_PUBLIC_INDEX = re.compile(r"/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/")


def read(path: Path, data: dict[str, Any], extras: Sequence[str]) -> ProjectLock:
    from packaging.pylock import Pylock, PylockValidationError  # slow to import

    try:
        lock = Pylock.from_dict(data)
    except PylockValidationError as error:
        raise ValueError(error) from error
    require_known(path, "extra", extras, lock.extras or [])
    groups = set(map(canonicalize_name, lock.default_groups or []))
    conditions = ((package, condition(package.marker, extras, groups)) for package in lock.packages)
    lines = [line for package, when in conditions if when is not None for line in _lines(path, package, when)]
    if lock.packages and not lines:
        fix = f'Name an extra, as in {{ path = "{path.name}", extras = ["NAME"] }}, or export it with its groups.'
        raise BadInput("stack.requirement", f"{path} installs nothing with these extras and its default groups", fix)
    made_for = [f'python_full_version {each.operator} "{each.version}"' for each in lock.requires_python or []]
    made_for += [" or ".join(f"({each})" for each in lock.environments)] if lock.environments else []
    return ProjectLock(lines, None, sorted({each.index for each in lock.packages if each.index}), made_for=made_for)


def _lines(path: Path, package: "Package", when: str) -> Iterator[str]:
    name, vcs, archive = package.name, package.vcs, package.archive
    if (place := vcs or archive or package.directory) is None:
        yield from _distributions(path, package, when)
        return
    inside = f"#subdirectory={place.subdirectory}" if place.subdirectory else ""
    if vcs:
        url = vcs.url or (path.parent / str(vcs.path)).as_uri()
        yield f"{name} @ {vcs.type}+{url.removeprefix('git+')}@{vcs.commit_id}{inside}{when}"
    elif archive and not archive.path:
        yield f"{name} @ {archive.url}{inside}{when}{hash_options(path, name, [archive.hashes])}"
    elif archive:
        yield f"{path_line(str(archive.path))}{when}{hash_options(path, name, [_verified(path, archive)])}"
    else:
        yield path_line(posixpath.normpath(posixpath.join(str(place.path), place.subdirectory or ""))) + when


def _distributions(path: Path, package: "Package", when: str) -> Iterator[str]:
    name = package.name
    files: list[Any] = [*filter(None, [package.sdist]), *(package.wheels or [])]
    hashes = hash_options(path, name, (_verified(path, each) for each in files))
    local = {Path(each.path).parent for each in files if each.path and (path.parent / each.path).is_file()}
    is_elsewhere = all(each.url and not _ON_PUBLIC_INDEX.search(each.url) for each in files)
    fitting = [(each.url, fits) for each in files if (fits := _marker_of(each.filename)) is not None]
    if fitting and is_elsewhere and not (local or package.index):
        for url, fits in fitting:  # the last whose marker holds is taken
            markers = " and ".join(f"({marker})" for marker in (when.removeprefix(" ; "), fits) if marker)
            yield f"{name} @ {url}{' ; ' * bool(markers)}{markers}{hashes}"
    else:
        parse = parse_wheel_filename if package.wheels else parse_sdist_filename
        yield from (f"--find-links {folder}" for folder in sorted(local))
        yield f"{name}=={package.version or parse(files[-1].filename)[1]}{when}{hashes}"


def _marker_of(file: str) -> str | None:
    """The images that a file is for; None if there are none."""
    if not file.endswith(".whl"):
        return ""
    tag = min(parse_wheel_filename(file)[3], key=str)
    machine = next(
        (each.machine for each in PLATFORMS if re.match(rf"(many)?linux.*_{each.machine}$", tag.platform)), ""
    )
    python = re.fullmatch(r"cp3(\d+)", tag.abi)
    if not (machine or tag.platform == "any") or not (python or tag.abi in ("none", "abi3")):
        return None
    markers = [f'platform_machine == "{machine}"'] * bool(machine)
    return " and ".join(markers + ([f'python_version == "3.{python[1]}"'] if python else []))


def _verified(lock: Path, file: Any) -> Mapping[str, str]:
    """Its hashes. A file that is here is checked against each at once, and so gains a sha256."""
    if not (file.path and (path := lock.parent / file.path).is_file()):
        return dict(file.hashes)
    known = {name: digest for name, digest in file.hashes.items() if name in hashlib.algorithms_guaranteed}
    for name, digest in known.items():
        if digest.lower() != (
            sha256_of(path) if name == "sha256" else hashlib.new(name, path.read_bytes()).hexdigest()
        ):
            fix = "Restore the file, or write the lock again."
            raise BadInput("lock.hash", f"{path} does not have the {name} that {lock.name} gives for it", fix)
    return {"sha256": sha256_of(path)} if known else file.hashes
