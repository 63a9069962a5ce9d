"""A locked model's files, into the store and out of it."""

import os
import shutil
import tempfile
from pathlib import Path

from kiln.formats.lockfile import Model, ModelFile
from kiln.site.config import Site
from kiln.stack.service import Download
from kiln.store import by_url, download, hub, layout
from kiln.util import archives, home, progress
from kiln.util.errors import Unavailable
from kiln.util.files import human_size
from kiln.util.parallel import in_parallel


def fetch(model: Model, site: Site, source: str | None = None) -> None:
    """`source` is the stack's, which may have a folder or a login that the lock does not."""
    direct_url = Download(source or model.url or "").direct_url

    def one(file: ModelFile) -> None:
        if model.hub_name and model.revision:
            hub.fetch(model.hub_name, model.revision, hub.HubFile(file.path, file.size, file.sha256), site)
        elif model.url:
            by_url.fetch_file(direct_url, site, file.file, file.sha256)
        elif source:
            path = Path(source) if model.is_file else Path(source, file.path)
            download.fetch(download.Source(file.file, path.as_uri(), file.sha256, label=file.path), site)
        else:
            message = f"the model {model.name} came from a folder, and is not on this machine"
            raise Unavailable("model.fetch", message, "Build its stack here, or load a bundle of the image.")

    if missing := [file for file in model.files if not download.is_stored(file.sha256, file.file)]:
        require_room(layout.root(), sum(file.size for file in missing), f"the model {model.name}")
        with progress.step(f"fetch {len(missing)} files of {model.name}"):
            if model.url and model.archive:
                unpack(by_url.fetch_file(direct_url, site, "archive", model.archive), model.url)
            else:
                in_parallel(one, missing)


def unpack(archive: Path, label: str) -> list[ModelFile]:
    """Each of its files into the store, in its place."""
    with tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch:
        files = {
            name: path for name, path in archives.unpack_whole(archive, Path(scratch), label).items() if path.is_file()
        }
        stored = {path: download.keep(path, ModelFile.file) for path in set(files.values())}
    archive.unlink()
    return [ModelFile(name, stored[path].parent.name, stored[path].stat().st_size) for name, path in files.items()]


def require_room(folder: Path, size: int, subject: str, fix: str = "") -> None:
    present = next(each for each in (folder, *folder.parents) if each.exists())
    if (free := shutil.disk_usage(present).free) < size:
        message = f"{subject} needs {human_size(size)} under {folder}, which has {human_size(free)} free"
        raise Unavailable("disk.full", message, fix or "Free some space there. `kiln clean --store` may help.")


def folder_of(model: Model) -> Path:
    """Its files under their own names, as links into the store."""
    with home.mutex(f"model-{model.digest[:16]}"):
        place(model.files, folder := home.folder(layout.MODEL_FOLDERS, model.digest), link=True)
    return folder


def place(files: list[ModelFile], folder: Path, *, link: bool = False) -> None:
    for file in files:
        stored, path = layout.path_of(file.sha256, file.file), folder / file.path
        if not (link and path.exists() and path.samefile(stored)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            os.link(stored, path) if link else shutil.copy2(stored, path)
    for each, _, _ in os.walk(folder):  # whatever the umask, for any UID
        os.chmod(each, 0o755)
