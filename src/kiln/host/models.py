"""--model: a model from the hub or a folder, mounted read-only for one run."""

import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kiln.formats.lockfile import MODELS, ModelFile
from kiln.host import run_options
from kiln.site.config import Site
from kiln.store import hub, layout, weights
from kiln.util import home, progress
from kiln.util.errors import BadInput, Unavailable
from kiln.util.files import short_hash
from kiln.util.parallel import in_parallel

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
    """Into the store, from which the model's folder is linked."""
    site, folder = Site.load(), home.folder(layout.MODEL_FOLDERS, name.replace("/", "--"))
    try:
        commit, listed = hub.listing(name, None, site)
    except Unavailable:
        if not (earlier := list(folder.glob("[!.]*"))):
            raise
        progress.warn("model.cached", f"the hub does not serve {name} now; using the copy that kiln last took")
        return str(max(earlier, key=os.path.getmtime))

    def link(file: hub.HubFile) -> None:
        stored = hub.fetch(name, commit, file, site, as_file=ModelFile.file)
        (path := partial / file.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(stored, path)
        except OSError:  # a file system without hard links
            shutil.copy2(stored, path)

    with home.mutex(f"model-{short_hash(name)}", waiting_for="another kiln to fetch the same model"):
        if not (folder / commit).exists():
            wanted, partial = set(weights.wanted([each.path for each in listed], [])), folder / ".partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            with progress.step(f"fetch the model {name}"):
                in_parallel(link, [each for each in listed if each.path in wanted])
            for subfolder, _, _ in os.walk(partial):
                os.chmod(subfolder, 0o755)  # for the image's user, whatever the umask
            partial.rename(folder / commit)
    return str(folder / commit)
