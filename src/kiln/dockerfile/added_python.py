"""A locked conda-forge Python, as the tar that a Dockerfile unpacks."""

import tempfile
from pathlib import Path

from kiln.dockerfile.environment import ADDED_PYTHON
from kiln.formats.lockfile import Target
from kiln.site import tools
from kiln.site.config import Site
from kiln.store import layout
from kiln.util import archives, home, progress
from kiln.util.files import Files, replacing, short_hash

_UNUSED = {"conda-meta", "compiler_compat", "man", "doc", "info", "__pycache__", "idlelib", "CACHEDIR.TAG"}


def files(target: Target, site: Site) -> Files:
    if not target.python:
        return {}
    python = next(each for each in target.python if each.name == "python")
    # Beside its package in the store, where it is kept for as long as that is.
    archive = layout.path_of(python.sha256, f"{short_hash(*(each.sha256 for each in target.python))}.tar")
    with home.mutex(f"python-{archive.stem}"):
        if not archive.exists():
            with (
                progress.step(f"unpack Python {python.version}"),
                tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch,
                replacing(archive) as partial,
            ):
                packages = [layout.path_of(each.sha256, each.file) for each in target.python]
                tools.unpack(packages, Path(scratch, "prefix"), ADDED_PYTHON, site)
                archives.pack(Path(scratch, "prefix"), partial, "python", lambda path: path.name not in _UNUSED)
    return {"python/python.tar": archive}
