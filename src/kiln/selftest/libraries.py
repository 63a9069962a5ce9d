"""pytest and the other libraries that the self-test brings along. libraries.sha256 locks their wheels."""

import zipfile
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.utils import parse_wheel_filename

from kiln.formats.lockfile import Package
from kiln.site.config import Site
from kiln.stack.model import Stack
from kiln.stack.schema import PUBLIC
from kiln.store import layout
from kiln.util import progress
from kiln.util.errors import Unavailable
from kiln.util.files import Files, mode_of

# pytest highlights Python and diffs; the other lexers are most of the payload's size.
_LEXERS = {"__init__.py", "_mapping.py", "diff.py", "python.py", "special.py"}


def locked() -> list[Package]:
    rows = map(str.split, Path(__file__).with_suffix(".sha256").read_text().splitlines())
    wheels = ((parse_wheel_filename(file), file, sha256) for sha256, file in rows)
    return [Package(name, str(version), file, sha256, PUBLIC) for (name, version, *_), file, sha256 in wheels]


def installed() -> Files:
    """From kiln's own installation, so that testing someone else's image needs no index."""
    return {name: source for package in locked() for name, source in _installed(package).items()}


def for_image(stack: Stack, site: Site) -> Files:
    """The locked releases, so that an image does not depend on how kiln was installed."""
    if not (others := [each for each in locked() if metadata.version(each.name) != each.version]):
        return installed()
    from kiln.store import indexes  # slow to import, as is the next
    from kiln.store.locked import fetch

    try:
        fetch(others, indexes.Indexes(stack, site))
    except Unavailable:
        # An air gap that was filled for an earlier kiln must still build, and the image is as sound.
        wanted = " ".join(f"{each.name}=={each.version}" for each in others)
        message = f"no source offers {wanted}; the self-test gets kiln's own copies, which change the image's digest"
        progress.warn("selftest.libraries", message, "Add those wheels to your mirror, or install them beside kiln.")
        return installed()
    parts = (_in_wheel(each) if each in others else _installed(each) for each in locked())
    return {name: source for part in parts for name, source in part.items()}


def _installed(package: Package) -> Files:
    paths = {str(each): Path(each.locate()) for each in metadata.files(package.name) or [] if _is_needed(str(each))}
    # A wheel's files are read as plain bytes, and both ways must give one image.
    return {f"lib/{name}": path if mode_of(path) == mode_of(b"") else path.read_bytes() for name, path in paths.items()}


def _in_wheel(package: Package) -> Files:
    with zipfile.ZipFile(layout.path_of(package.sha256, package.file)) as wheel:
        return {f"lib/{name}": wheel.read(name) for name in wheel.namelist() if _is_needed(name)}


def _is_needed(name: str) -> bool:
    path = PurePosixPath(name)
    is_module = path.suffix == ".py" and path.parts[0].removesuffix(".py").isidentifier()  # and no script
    return is_module and (path.parent.name != "lexers" or path.name in _LEXERS)
