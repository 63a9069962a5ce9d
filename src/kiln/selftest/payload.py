"""The self-test as a folder of files that runs under any Python from 3.10 on, with nothing installed."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

from kiln.selftest import manifests
from kiln.util import resources
from kiln.util.files import Files, tree
from kiln.util.platforms import Platform

# Taken from kiln's own installation, so that testing an image needs no index.
_LIBRARIES = (
    *("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"),
    *("elftools", "exceptiongroup", "tomli", "typing_extensions"),
)
# pytest highlights Python and diffs; the other lexers are most of the payload's size.
_LEXERS = {"__init__.py", "_mapping.py", "diff.py", "python.py", "special.py"}


def files(platform: Platform) -> Files:
    return {**own_files(platform), **library_files()}


def own_files(platform: Platform) -> Files:
    sources = {f"kiln_selftest/{name}": path for name, path in tree(resources.SELFTEST).items()}
    return {**sources, "vendors.json": json.dumps(manifests.of_vendors(platform), indent=1).encode()}


def library_files() -> Files:
    found: Files = {}
    for location in map(_location, _LIBRARIES):
        paths = tree(location).values() if location.is_dir() else [location]
        for path in paths:
            if path.suffix == ".py" and (path.parent.name != "lexers" or path.name in _LEXERS):
                found[f"lib/{path.relative_to(location.parent)}"] = path
    return found


def library_versions() -> list[str]:
    """The libraries' dist-info names: enough to notice an upgrade without reading their files."""
    prefixes = tuple(f"{name}-" for name in (*_LIBRARIES, "pyelftools"))
    names = (name for folder in {_location(name).parent for name in _LIBRARIES} for name in os.listdir(folder))
    return sorted(name for name in names if name.lower().startswith(prefixes))


def _location(module: str) -> Path:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{module} is missing from kiln's installation; reinstall torchkiln")
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
