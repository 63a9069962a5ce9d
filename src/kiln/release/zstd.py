"""Uploading an image with zstd layers, which are smaller than gzip's and unpack faster.

No engine does this for us: Docker writes only gzip, and Podman would rewrite the config to which reports are bound.
"""

import gzip
import json
import shutil
import tempfile
from pathlib import Path
from typing import IO

from kiln.engine import archive
from kiln.engine.base import Engine, Image, fix_for
from kiln.registry import manifests
from kiln.registry.manifests import Descriptor
from kiln.registry.oras import Repository
from kiln.site import tools
from kiln.util import home, processes, progress
from kiln.util.errors import Unavailable
from kiln.util.files import MIB, write_atomically

# Higher levels save a few per cent for many times the work. The window is the largest that every decoder allows.
_SETTINGS = ("-9", "--long=27", "-T0")
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


def push(engine: Engine, image: Image, repository: Repository, tag: str) -> None:
    with (
        progress.step(f"upload {repository.reference(tag)} with zstd") as show,
        tempfile.TemporaryDirectory(dir=home.folder("partial")) as scratch,
    ):

        def keep(content: IO[bytes]) -> Path:
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
                shutil.copyfileobj(content, file, MIB)
            return Path(file.name)

        ((config, files),) = archive.export(engine, [image], keep)
        layers = []
        for number, (diff_id, file) in enumerate(zip(image.layers, files, strict=True), 1):
            show(f"layer {number} of {len(files)}")
            layers.append(_upload(diff_id, file, repository))
        described = repository.put_blob(config, manifests.CONFIG_OF[manifests.MANIFEST])
        repository.put_manifest(manifests.of_fields(manifests.MANIFEST, config=described, layers=layers), tag)


def _upload(diff_id: str, file: Path, repository: Repository) -> Descriptor:
    """A layer is not compressed again if the repository has what it came to before."""
    record = home.folder("cache", "zstd") / diff_id.removeprefix("sha256:")
    if record.exists() and repository.has_blob((known := json.loads(record.read_bytes()))["digest"]):
        return dict(known)
    descriptor = repository.put_blob(_compressed(file, repository), manifests.ZSTD_LAYER)
    write_atomically(record, json.dumps(descriptor).encode())
    return descriptor


def _compressed(file: Path, repository: Repository) -> Path:
    """Docker's containerd store exports a layer as it was pulled or built, which may be compressed."""
    with file.open("rb") as content:
        start = content.read(len(_ZSTD))
    if start == _ZSTD:
        return file
    if start.startswith(_GZIP):
        with gzip.open(file) as packed, (file := file.with_suffix(".tar")).open("wb") as plain:
            shutil.copyfileobj(packed, plain, MIB)
    result = file.with_suffix(".zst")
    command = [
        str(tools.program("zstd", repository.site)),
        "--quiet",
        "--force",
        *_SETTINGS,
        str(file),
        "-o",
        str(result),
    ]
    if cause := processes.last_error(processes.run(command)):
        raise Unavailable("push.compress", f"cannot compress a layer: {cause}", fix_for(cause))
    return result
