"""One repository of a registry. oras speaks the protocol, with Docker's logins and credential helpers.

Where a registry refuses an OCI artifact, the file goes there as an ordinary image under a tag. Readers look for both.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from datetime import datetime, timezone
from functools import cached_property
from itertools import count
from pathlib import Path

from kiln.formats.references import Reference
from kiln.registry import errors, manifests
from kiln.registry.errors import Denied, Rejected
from kiln.registry.manifests import Artifact, Descriptor, Manifest, digest_of
from kiln.registry.uploads import Uploader
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import processes, progress
from kiln.util.errors import Refused
from kiln.util.files import MIB

_LARGEST_DOCUMENT = 16 * MIB
_ABSENT = re.compile(r": not found$|name unknown|NAME_UNKNOWN|manifest unknown", re.M)
# While one machine uploads a blob that is there already, a registry may deny having it to another.
_RACED = re.compile("blob unknown|digest invalid|invalid checksum digest", re.I)


class Repository:
    def __init__(self, name: str, site: Site) -> None:
        self.name, self.site = name, site
        self.registry = name.partition("/")[0]
        self.insecure = site.is_insecure(self.registry)
        self.takes_artifacts = True  # until it has refused one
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
        try:
            data = self._fetch("manifest", tag_or_digest)
        except Denied:
            # Some registries deny what they lack. A tag counts as absent only if their own list bears that out.
            if ":" in tag_or_digest:
                raise
            data = self._fetch("manifest", tag_or_digest) if tag_or_digest in self.tags() else None
        return None if data is None else Manifest(data)

    def blob(self, descriptor: Descriptor) -> bytes:
        """A document, such as a config or a report. An image's layers are the engine's to move."""
        data = self._fetch("blob", descriptor["digest"]) if descriptor["size"] <= _LARGEST_DOCUMENT else None
        if data and descriptor.get("mediaType") == manifests.DOCKER_LAYER:
            data = manifests.file_in(data, _LARGEST_DOCUMENT)
        if data is None:
            problem = f"is missing, or is no document of at most {_LARGEST_DOCUMENT // MIB} MiB"
            raise Refused("registry.damaged", f"{self.reference(descriptor['digest'])} {problem}", "Push it again.")
        return data

    def referrers(self, digest: str, artifact_type: str) -> list[Manifest]:
        """What is attached to a manifest, oldest first: OCI's referrers, then what is under numbered tags."""
        found = (self.manifest(each["digest"]) for each in self._discover(digest, artifact_type))
        attached = [*sorted(filter(None, found), key=_created), *self._numbered(digest, artifact_type)]
        return [each for each in attached if each.content.get("layers")]

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        words = ["manifest", "push", f"--media-type={manifest.descriptor['mediaType']}"]
        try:
            self._put([*words, self.reference(tag or manifest.digest), "manifest"], "manifest", manifest.data)
        except Denied:
            self.upload(manifest, tag or manifest.digest, [])

    def has_blob(self, digest: str) -> bool:
        return self._ask(["blob", "fetch", "--descriptor", self.reference(digest)]) is not None

    def put_blob(self, file: Path, media_type: str) -> Descriptor:
        answer = self._ask(["blob", "push", "--descriptor", f"--media-type={media_type}", self.name, str(file)])
        if answer is None:
            raise self._lost()
        return dict(json.loads(answer))

    def upload(self, manifest: Manifest, tag_or_digest: str, blobs: list[bytes]) -> None:
        self._uploader.put(manifest, tag_or_digest, blobs)

    def put_artifact(self, artifact: Artifact, tag: str) -> None:
        if not self._put_artifact("push", artifact, tag):
            image, blobs = manifests.as_image(artifact)
            self.upload(image, tag, blobs)

    def attach(self, artifact: Artifact, subject: str) -> str:
        """Make it a referrer of `subject`, unless it is one. Returns its own manifest's digest."""
        image, blobs = manifests.as_image(artifact)
        for existing in self.referrers(subject, artifact.type):
            if existing == image or [each["digest"] for each in existing.content["layers"]] == [
                digest_of(artifact.data)
            ]:
                return existing.digest
        if digest := self._put_artifact("attach", artifact, subject):
            return digest
        for number in count():
            tag = _numbered_tag(subject, artifact.type, number)
            if self.manifest(tag) is None:
                self.upload(image, tag, blobs)
                if self.manifest(tag) in (image, None):  # otherwise another machine took that number meanwhile
                    break
        return image.digest

    @property
    def environment(self) -> dict[str, str]:
        """Makes a Go program trust the site's CAs."""
        return {**os.environ, "SSL_CERT_FILE": str(self.site.ca_bundle)}

    @cached_property
    def _uploader(self) -> Uploader:
        """Only after oras has spoken to the registry, and so has learnt its scheme."""
        return Uploader(self.name, self.site, plain_http=self._plain_http)

    def _discover(self, digest: str, artifact_type: str) -> list[Descriptor]:
        words = ["discover", "--format=json", f"--artifact-type={artifact_type}", self.reference(digest)]
        try:
            answer = json.loads(self._ask(words) or "{}")
        except Rejected:  # it says that it has no referrers API, or no index of them, by something other than a 404
            index = self.manifest(digest.replace(":", "-"))
            listed = index.content.get("manifests", []) if index else []
            return [each for each in listed if each.get("artifactType") == artifact_type]
        return answer.get("referrers") or answer.get("manifests") or []  # oras 1.3 renamed it

    def _numbered(self, subject: str, artifact_type: str) -> list[Manifest]:
        """Numbered, so that they are found without a list of tags, which mirrors may not give."""
        found: list[Manifest] = []
        while manifest := self.manifest(_numbered_tag(subject, artifact_type, len(found))):
            found.append(manifest)
        return found

    def _put_artifact(self, verb: str, artifact: Artifact, where: str) -> str | None:
        """Its manifest's digest, or None if this registry takes no such thing."""
        if not self.takes_artifacts:
            return None
        # The time makes each attempt a new manifest. oras skips one that exists, even if a kill left it unlisted.
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        words = [verb, f"--artifact-type={artifact.type}", f"--annotation=org.opencontainers.image.created={now}"]
        words += ["--format=json", self.reference(where), f"{artifact.file}:{artifact.type}"]
        try:
            return str(json.loads(self._put(words, artifact.file, artifact.data))["digest"])
        except Rejected:
            progress.say(f"{self} refused {artifact.file} as an OCI artifact; writing ordinary images instead")
            self.takes_artifacts = False
            return None

    def _put(self, words: list[str], file: str, data: bytes) -> str:
        with tempfile.TemporaryDirectory(prefix="kiln-oras-") as scratch:
            Path(scratch, file).write_bytes(data)
            output = self._ask(words, scratch)
        if output is None:
            raise self._lost()
        return output

    def _lost(self) -> Rejected:
        return Rejected("registry.failed", f"{self} does not exist, or lost what was sent", "Create it first.")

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
        if self.site.allows_http(self.registry) and not self._plain_http and errors.SPEAKS_HTTP.search(result.stderr):
            self._plain_http = True
            return self._ask(words, folder)
        if retries and _RACED.search(result.stderr):
            return self._ask(words, folder, retries - 1)
        if _ABSENT.search(result.stderr) and "credential" not in result.stderr:
            return None
        raise errors.failure(self.name, self.site, result.stderr)


def _numbered_tag(subject: str, artifact_type: str, number: int) -> str:
    kind = artifact_type.removeprefix("application/vnd.").partition("+")[0]
    return f"{subject.replace(':', '-')}.{kind}.{number}"


def _created(manifest: Manifest) -> str:
    return str((manifest.content.get("annotations") or {}).get("org.opencontainers.image.created", ""))
