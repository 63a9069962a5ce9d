"""--model: a model from the hub or a folder, mounted read-only for one run."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kiln.formats.lockfile import MODELS
from kiln.host import run_options
from kiln.site.config import Site
from kiln.store import hub, weights
from kiln.util import progress
from kiln.util.errors import BadInput, KilnError

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class Model(NamedTuple):
    name: str  # its path under MODELS
    binds: list[str]


def mount(given: str, *, remote: bool) -> Model:
    if remote or os.path.exists(given) or not _HUB_NAME.fullmatch(given):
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
    """Into the hub client's own cache, where the user's other tools look too."""
    import huggingface_hub

    with progress.step(f"fetch the model {name}"):
        try:
            _, files = hub.listing(name, None, Site.load())
            wanted = weights.wanted([each.path for each in files], [])
            return str(huggingface_hub.snapshot_download(name, allow_patterns=wanted))
        except Exception as error:  # which kinds there are depends on the client's HTTP library
            if config := _cached(name):
                progress.warn("model.cached", f"the hub does not serve {name} now; using the cached copy")
                return os.path.dirname(config)
            raise error if isinstance(error, KilnError) else hub.failure(name, error) from None


def _cached(name: str) -> str | None:
    """The cached config, unless a download of this model was cut short."""
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name, "config.json")
    return config if isinstance(config, str) and not any(Path(config).parents[2].glob("blobs/*.incomplete")) else None
