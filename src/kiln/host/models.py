"""Models come from a hub or a folder, and are mounted read-only. None is ever part of an image."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kiln.host import run_options
from kiln.util import progress
from kiln.util.errors import BadInput, Unavailable

# A server that starts here finds the model by its plain name, so clients can ask for it by that name.
FOLDER = "/models"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
# Repositories often hold the same weights several times over.
_OTHER_RUNTIMES = ["*.onnx", "*.onnx_data", "*.h5", "*.msgpack", "*.ot", "*.tflite", "runs/*", "original/*"]
_PICKLES = ["pytorch_model*.bin"]


class Model(NamedTuple):
    name: str  # its path under FOLDER
    binds: list[str]


def mount(given: str, *, remote: bool) -> Model:
    if remote or os.path.exists(given) or not _HUB_NAME.fullmatch(given):
        folder = run_options.host_path(given, remote=remote)
        name = os.path.basename(folder.rstrip("/")).lstrip("-") or "model"
    else:
        folder, name = run_options.host_path(_download(given), remote=False), given
    if not remote and not os.path.isdir(folder):
        raise BadInput("model.folder", f"{folder} is a file", "Name the folder that holds the model's config.json.")
    inside = f"{FOLDER}/{name}"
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
    """Into the hub client's own cache, where the user's other tools look too. Its HF_* variables apply."""
    import huggingface_hub as hub
    from huggingface_hub.errors import RepositoryNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with progress.step(f"fetch the model {name}"):
        disable_progress_bars()  # they would draw over our own
        try:
            files = [file.rfilename for file in hub.model_info(name, timeout=30).siblings or []]
            unwanted = _OTHER_RUNTIMES + (_PICKLES if any(file.endswith(".safetensors") for file in files) else [])
            return str(hub.snapshot_download(name, ignore_patterns=unwanted))
        except Exception as error:  # which kinds there are depends on the client's HTTP library
            if config := _cached(name):
                progress.warn("model.cached", f"the hub does not serve {name} now; using the cached copy")
                return os.path.dirname(config)
            if isinstance(error, RepositoryNotFoundError):
                message = f"{name} is neither a folder here nor a model that the hub will give"
                raise BadInput("model.unknown", message, "Check the name. A gated model needs HF_TOKEN.") from error
            message = f"cannot fetch the model {name}: {' '.join(str(error).split())[:300]}"
            raise Unavailable("model.fetch", message, "Set HF_ENDPOINT to a mirror, or give a folder.") from error


def _cached(name: str) -> str | None:
    """The cached config, unless a download of this model was cut short."""
    import huggingface_hub as hub

    config = hub.try_to_load_from_cache(name, "config.json")
    return config if isinstance(config, str) and not any(Path(config).parents[2].glob("blobs/*.incomplete")) else None
