"""Are the mounted models the locked ones?"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kiln_selftest.manifest import Manifest
from kiln_selftest.outcomes import require_none, skip


def test_models(manifest: Manifest) -> None:
    if not manifest.unbaked:
        skip("the image mounts no model")
    faults = []
    for model in manifest.unbaked:
        location = Path(manifest.models[model["name"]])
        paths = [location if model.get("is_file") else location / each["path"] for each in model["files"]]
        if not any(path.is_file() for path in paths):
            faults.append(f"the model {model['name']} is not mounted at {location}")
            continue
        with ThreadPoolExecutor(4) as pool:  # hashing releases the GIL
            faults += filter(None, pool.map(_fault, paths, [each["sha256"] for each in model["files"]]))
    require_none(faults, fix="Mount what `kiln export models` writes for this image's stack and lock.")


def _fault(path: Path, locked: str) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return None if digest.hexdigest() == locked else f"{path} is not the locked file"
