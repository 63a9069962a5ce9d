"""What is on this Python's sys.path, found without importing it."""

import glob
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path


def package_folder(name: str) -> Path | None:
    """Where `import name` would find a top-level package."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def version_of(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def read(pattern: str) -> str | None:
    """The first readable file that a glob matches, under an entry of sys.path unless the glob is absolute."""
    paths = (path for folder in sys.path for path in glob.glob(os.path.join(glob.escape(folder), pattern)))
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    return next((Path(path).read_text(errors="replace") for path in readable), None)
