"""Prints each Python package's version, bytes and requirements, as JSON. Runs inside an image, on its own Python."""

import json
from importlib import metadata
from pathlib import Path


def size_of(distribution: metadata.Distribution) -> int:
    paths = [Path(each.locate()) for each in distribution.files or []]
    paths += [
        cached for path in paths if path.suffix == ".py" for cached in path.parent.glob(f"__pycache__/{path.stem}.*")
    ]
    return sum(path.stat().st_size for path in set(paths) if path.is_file())


found = (each for each in metadata.distributions() if each.metadata["Name"])
print(json.dumps([[each.metadata["Name"], each.version, size_of(each), each.requires or []] for each in found]))
