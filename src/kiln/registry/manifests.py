"""Manifests, in the OCI's form and in Docker's older one, which every registry takes."""

import gzip
import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Descriptor = dict[str, Any]  # mediaType, digest and size, as the OCI image specification has them

INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
ZSTD_LAYER = "application/vnd.oci.image.layer.v1.tar+zstd"
CONFIG_OF = {
    MANIFEST: "application/vnd.oci.image.config.v1+json",
    DOCKER_MANIFEST: "application/vnd.docker.container.image.v1+json",
}


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def descriptor_of(media_type: str, data: bytes) -> Descriptor:
    return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


@dataclass(frozen=True)
class Manifest:
    data: bytes

    @cached_property
    def content(self) -> dict[str, Any]:
        return dict(json.loads(self.data))

    @property
    def digest(self) -> str:
        return digest_of(self.data)

    @property
    def is_index(self) -> bool:
        return "manifests" in self.content

    @property
    def descriptor(self) -> Descriptor:
        return descriptor_of(self.content.get("mediaType") or (INDEX if self.is_index else MANIFEST), self.data)

    @property
    def members(self) -> dict[str, Descriptor]:
        """An index's images by architecture."""
        entries = (each for each in self.content["manifests"] if each.get("platform", {}).get("os") == "linux")
        return {each["platform"]["architecture"]: each for each in entries}


@dataclass(frozen=True)
class Artifact:
    """One file that a registry keeps under a manifest of its own."""

    type: str
    file: str
    data: bytes


def of_fields(media_type: str, **fields: Any) -> Manifest:
    return Manifest(json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}, sort_keys=True).encode())


def config_for(diff_ids: Iterable[str]) -> bytes:
    """That of an image which only holds files. Registries that read it want a platform, and a step for each layer."""
    root = {"type": "layers", "diff_ids": list(diff_ids)}
    history = [{"created": "1970-01-01T00:00:00Z"} for _ in root["diff_ids"]]
    return json.dumps(
        {"architecture": "amd64", "os": "linux", "config": {}, "rootfs": root, "history": history}
    ).encode()


def as_image(artifact: Artifact) -> tuple[Manifest, list[bytes]]:
    """The artifact as an ordinary image of one file, and that image's blobs."""
    buffer, member = io.BytesIO(), tarfile.TarInfo(artifact.file)
    member.size = len(artifact.data)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(artifact.data))
    config, layer = config_for([digest_of(buffer.getvalue())]), gzip.compress(buffer.getvalue(), mtime=0)
    parts = {
        "config": descriptor_of(CONFIG_OF[DOCKER_MANIFEST], config),
        "layers": [descriptor_of(DOCKER_LAYER, layer)],
    }
    return of_fields(DOCKER_MANIFEST, **parts), [config, layer]


def file_in(layer: bytes, most_bytes: int) -> bytes | None:
    """What `as_image` packed. None if the layer is something else."""
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(layer)).read(most_bytes)
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as archive:
            member = archive.next()
            content = archive.extractfile(member) if member and member.isfile() and not member.issparse() else None
            return content.read() if content else None
    except (tarfile.TarError, zlib.error, OSError, EOFError):
        return None
