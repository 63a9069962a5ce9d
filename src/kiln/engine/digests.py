"""Which config digest an image's id stands for. They differ in Docker's containerd store, which tells only the id."""

import json
import tarfile
from pathlib import Path

import docker

from kiln.util import home
from kiln.util.files import write_atomically


def remember(image_id: str, config_digest: str) -> None:
    """Whoever knows it saves an export of the whole image, the only other way to learn it."""
    write_atomically(home.folder("cache", "config-digests") / image_id.removeprefix("sha256:"), config_digest.encode())


def of(image_id: str, api: docker.APIClient) -> str | None:
    path = _folder() / image_id.removeprefix("sha256:")
    if not path.exists() and (exported := _exported(image_id, api)):
        remember(image_id, exported)
    return path.read_text() if path.exists() else None


def ids_with(config_digest: str) -> list[str]:
    """There can be several: one image's layers may have arrived compressed in different ways."""
    paths = sorted(_folder().glob("[0-9a-f]" * 64))
    return [f"sha256:{path.name}" for path in paths if path.read_text() == config_digest]


def _folder() -> Path:
    return home.root() / "cache" / "config-digests"


def _exported(image_id: str, api: docker.APIClient) -> str | None:
    with (
        api.get(f"{api.base_url}/images/{image_id}/get", stream=True) as response,
        tarfile.open(fileobj=response.raw, mode="r|") as archive,
    ):
        for member in archive:
            if member.name == "manifest.json" and (content := archive.extractfile(member)):
                return f"sha256:{json.load(content)[0]['Config'].rpartition('/')[2].removesuffix('.json')}"
    return None
