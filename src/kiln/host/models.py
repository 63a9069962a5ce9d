"""Models that are mounted read-only: those that an image does not bake, and that of --model."""

import os
import posixpath
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import MODELS, ModelFile
from kiln.host import image_needs, run_options
from kiln.site.config import Site
from kiln.stack.service import HUB_NAME
from kiln.store import hub, layout, weights
from kiln.store import models as stored_models
from kiln.util import home, progress
from kiln.util.errors import BadInput, Unavailable
from kiln.util.files import short_hash
from kiln.util.parallel import in_parallel


class Model(NamedTuple):
    name: str  # its path under MODELS
    binds: list[str]


def unbaked_binds(engine: Engine, image: Image, taken: Iterable[str] = (), *, remote: bool) -> list[str]:
    """From the store, to which they are fetched if need be. `taken` are binds of the user's own."""
    manifest, binds = image_needs.manifest_of(engine, image), []
    for model in manifest.lock.models if manifest else []:
        if model.baked or any(run_options.covers(bind, model.location) for bind in taken):
            continue
        if remote:
            message = f"the model {model.name} is not in the image, and the engine is on another machine"
            fix = f"Copy it with `kiln export models`, and add --volume FOLDER/{model.in_volume}:{model.location}:ro."
            raise BadInput("model.mount", message, fix)
        stored_models.fetch(model, engine.site)
        folder = stored_models.folder_of(model)
        binds.append(f"{folder / model.files[0].path if model.is_file else folder}:{model.location}:ro")
    return binds


def mount(given: str, *, remote: bool) -> Model:
    if remote or os.path.exists(given) or not HUB_NAME.fullmatch(given):
        folder = run_options.host_path(given, remote=remote)
        name = os.path.basename(folder.rstrip("/")).lstrip("-") or "model"
    else:
        folder, name = run_options.host_path(_download(given), remote=False), given
    if not remote and not os.path.isdir(folder):
        raise BadInput("model.folder", f"{folder} is a file", "Name the folder that holds the model's config.json.")
    inside = f"{MODELS}/{name}"
    return Model(name, [f"{folder}:{inside}:ro", *([] if remote else _link_targets(Path(folder), inside))])


def _link_targets(folder: Path, inside: str) -> Iterator[str]:
    """A hub's cache keeps a model as links to files elsewhere. Each file is mounted where its link will point."""
    targets = {}
    for link in sorted(folder.rglob("*")):
        if link.is_symlink() and link.exists():
            beside = posixpath.join(inside, link.parent.relative_to(folder))
            targets[posixpath.normpath(posixpath.join(beside, os.readlink(link)))] = link.resolve()
    return (f"{source}:{target}:ro" for target, source in targets.items() if not target.startswith(f"{inside}/"))


def _download(name: str) -> str:
    """Into the store, from which the model's folder is linked."""
    site, folder = Site.load(), home.folder(layout.MODEL_FOLDERS, name.replace("/", "--"))
    try:
        commit, listed = hub.listing(name, None, site)
    except Unavailable:
        if not (earlier := list(folder.glob("[!.]*"))):
            raise
        progress.warn("model.cached", f"the hub does not serve {name} now; using the copy that kiln last took")
        return str(max(earlier, key=os.path.getmtime))

    def fetched(file: hub.HubFile) -> ModelFile:
        return ModelFile(file.path, hub.fetch(name, commit, file, site).parent.name, file.size)

    with home.mutex(f"model-{short_hash(name)}", waiting_for="another kiln to fetch the same model"):
        if not (folder / commit).exists():
            wanted, partial = set(weights.wanted([each.path for each in listed], [])), folder / ".partial"
            shutil.rmtree(partial, ignore_errors=True)
            with progress.step(f"fetch the model {name}"):
                files = in_parallel(fetched, [each for each in listed if each.path in wanted])
            partial.mkdir()
            stored_models.place(files, partial, link=True)
            partial.rename(folder / commit)
    return str(folder / commit)
