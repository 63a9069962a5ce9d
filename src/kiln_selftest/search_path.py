"""What this Python would import, found without importing it."""

import importlib.util
from pathlib import Path


def package_folder(name: str) -> Path | None:
    """Where `import name` would find a top-level package."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None
