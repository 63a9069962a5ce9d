"""One repository of a registry. oras speaks the protocol, with Docker's logins and credential helpers."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Any

from kiln.formats.references import Reference
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import processes
from kiln.util.errors import KilnError, Refused, Unavailable
from kiln.util.files import MIB

Descriptor = dict[str, Any]  # mediaType, digest and size, as the OCI image specification has them

INDEX = "application/vnd.oci.image.index.v1+json"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_LARGEST_DOCUMENT = 16 * MIB
_ABSENT = re.compile(r": not found$|name unknown|NAME_UNKNOWN|manifest unknown", re.M)
_SPEAKS_HTTP = "HTTP response to HTTPS client"
# While one machine uploads a blob that is there already, a registry may deny having it to another.
_RACED = re.compile("blob unknown|digest invalid|invalid checksum digest", re.I)


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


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
        media_type = self.content.get("mediaType") or (INDEX if self.is_index else _MANIFEST)
        return {"mediaType": media_type, "digest": self.digest, "size": len(self.data)}


@dataclass(frozen=True)
class Artifact:
    """One file that a registry keeps under a manifest of its own."""

    type: str
    file: str
    data: bytes


class Repository:
    def __init__(self, name: str, site: Site) -> None:
        self.name, self.site = name, site
        self.registry = name.partition("/")[0]
        self.insecure = site.is_insecure(self.registry)
        self._plain_http = False  # learnt from the first answer, where plain HTTP is allowed

    def __str__(self) -> str:
        return self.name

    def mirror(self) -> Repository:
        """Where this site reads it from. Nothing is ever written to a mirror."""
        return Repository(Reference.parse(self.site.mirrored(self.name)).name, self.site)

    def reference(self, tag_or_digest: str) -> str:
        return f"{self.name}{'@' if ':' in tag_or_digest else ':'}{tag_or_digest}"

    def tags(self) -> list[str]:
        return (self._ask(["repo", "tags", self.name]) or "").split()

    def manifest(self, tag_or_digest: str) -> Manifest | None:
        data = self._fetch("manifest", tag_or_digest)
        return None if data is None else Manifest(data)

    def blob(self, descriptor: Descriptor) -> bytes:
        """A document, such as a config or a report. Layers are the engine's to move."""
        small = descriptor["size"] <= _LARGEST_DOCUMENT
        data = self._fetch("blob", descriptor["digest"]) if small else None
        if data is None:
            problem = "is missing" if small else f"is larger than {_LARGEST_DOCUMENT // MIB} MiB"
            raise Refused("registry.damaged", f"{self.reference(descriptor['digest'])} {problem}", "Push it again.")
        return data

    def referrers(self, digest: str, artifact_type: str) -> list[Manifest]:
        """What is attached to a manifest, oldest first."""
        words = ["discover", "--format=json", f"--artifact-type={artifact_type}", self.reference(digest)]
        answer = json.loads(self._ask(words) or "{}")
        listed = answer.get("referrers") or answer.get("manifests") or []  # oras 1.3 renamed it
        found = (self.manifest(each["digest"]) for each in listed)
        return sorted((each for each in found if each and each.content.get("layers")), key=_created)

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        words = ["manifest", "push", f"--media-type={manifest.descriptor['mediaType']}"]
        self._put([*words, self.reference(tag or manifest.digest), "manifest"], "manifest", manifest.data)

    def put_artifact(self, artifact: Artifact, tag: str) -> None:
        self._put_artifact("push", artifact, tag)

    def attach(self, artifact: Artifact, subject: str) -> str:
        """Make it a referrer of `subject`, unless it is one. Returns its own manifest's digest."""
        for existing in self.referrers(subject, artifact.type):
            if [layer["digest"] for layer in existing.content["layers"]] == [digest_of(artifact.data)]:
                return existing.digest
        return self._put_artifact("attach", artifact, subject)

    @property
    def environment(self) -> dict[str, str]:
        """Makes a Go program trust the site's CAs."""
        return {**os.environ, "SSL_CERT_FILE": str(self.site.ca_bundle)}

    def _put_artifact(self, verb: str, artifact: Artifact, where: str) -> str:
        # The time makes each attempt a new manifest. oras skips one that exists, even if a kill left it unlisted.
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        words = [verb, f"--artifact-type={artifact.type}", f"--annotation=org.opencontainers.image.created={now}"]
        words += ["--format=json", self.reference(where), f"{artifact.file}:{artifact.type}"]
        return str(json.loads(self._put(words, artifact.file, artifact.data))["digest"])

    def _put(self, words: list[str], file: str, data: bytes) -> str:
        with tempfile.TemporaryDirectory(prefix="kiln-oras-") as scratch:
            Path(scratch, file).write_bytes(data)
            output = self._ask(words, scratch)
        if output is None:
            raise Unavailable("registry.failed", f"{self} does not exist, or lost what was sent", "Create it first.")
        return output

    def _fetch(self, kind: str, tag_or_digest: str) -> bytes | None:
        with tempfile.TemporaryDirectory(prefix="kiln-oras-") as scratch:
            if self._ask([kind, "fetch", "--output=content", self.reference(tag_or_digest)], scratch) is None:
                return None
            data = Path(scratch, "content").read_bytes()
        if tag_or_digest.startswith("sha256:") and digest_of(data) != tag_or_digest:
            raise Refused("registry.damaged", f"{self} serves other bytes for {tag_or_digest}", "Push it again.")
        return data

    def _ask(self, words: list[str], folder: str | None = None, retries: int = 3) -> str | None:
        """What oras printed, or None if the registry has no such thing."""
        # Said outright, since oras would otherwise take plain HTTP for localhost.
        transport = [f"--plain-http={self._plain_http}", f"--insecure={self.insecure}"]
        command = [str(tools.program("oras", self.site)), *words, *transport]
        result = processes.run(command, cwd=folder, env=self.environment)
        if result.returncode == 0:
            return result.stdout
        if self.site.allows_http(self.registry) and not self._plain_http and _SPEAKS_HTTP in result.stderr:
            self._plain_http = True
            return self._ask(words, folder)
        if retries and _RACED.search(result.stderr):
            return self._ask(words, folder, retries - 1)
        if _ABSENT.search(result.stderr) and "credential" not in result.stderr:
            return None
        raise self._failure(" ".join(result.stderr.split())[-600:])

    def _failure(self, cause: str) -> KilnError:
        file = self.site.file_name
        if _SPEAKS_HTTP in cause:
            rule, fix = "tls", f'If plain HTTP is meant, set insecure_registries = ["{self.registry}"] in {file}.'
        elif "x509" in cause:
            rule, fix = "tls", f"Name the registry's CA with ca_bundle in {file}."
        elif re.search(r"unauthorized|denied|credential|status code 40[13]", cause, re.I):
            rule, fix = "denied", f"Run `docker login {self.registry}` as a user who has access."
        else:
            rule, fix = "unreachable", "Check the address, the network and the proxy, and run it again."
        return Unavailable(f"registry.{rule}", f"cannot use {self}: {cause}", fix)


def _created(manifest: Manifest) -> str:
    return str((manifest.content.get("annotations") or {}).get("org.opencontainers.image.created", ""))
