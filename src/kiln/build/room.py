"""Whether the engine's disk can take the models that a build would bake."""

import os
from pathlib import Path

from kiln.engine import image_cache
from kiln.engine.base import Engine
from kiln.formats.lockfile import Model
from kiln.host import probe
from kiln.store.models import require_room

_COPIES = 2  # a layer, and the builder's copy of the context


def require_for(models: list[Model], engine: Engine) -> None:
    """The files of an earlier build are there already. Another machine's disk cannot be seen."""
    if not (baked := {each.sha256: each.size for model in models if model.baked for each in model.files}):
        return
    present = {blob for _, entry in image_cache.entries() if entry.engine == engine.identity for blob in entry.blobs}
    size, folder = sum(baked[each] for each in baked.keys() - present), engine.info.get("DockerRootDir", "")
    if os.path.isdir(folder) and not probe.of_engine(engine).is_remote:
        fix = "Free some space there, as with `kiln clean`. Or set bake = false for a model."
        require_room(Path(folder), _COPIES * size, "baking the models", fix)
