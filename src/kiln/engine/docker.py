"""Docker as an engine. It builds through buildx."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import docker.credentials
import docker.errors

from kiln.engine import digests
from kiln.engine.abilities import Abilities
from kiln.engine.base import BuildCommand, BuildRequest, Engine, Image
from kiln.formats.references import Reference
from kiln.site import logins, tools
from kiln.site.config import Site
from kiln.util import home, processes, progress
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash
from kiln.util.platforms import Platform

_OUR_BUILD_STEP = re.compile(r"/(mnt|opt)/kiln/")


class Docker(Engine):
    kind = "docker"
    oldest_builder = (20, 10)

    def __str__(self) -> str:
        return f"Docker {self.version} at {self.address}"

    @property
    def identity(self) -> str:
        return self.address

    @property
    def abilities(self) -> Abilities:
        has_gpus_flag = self.release >= (19, 3)
        return Abilities(frozenset(self.info.get("Runtimes") or ()), has_gpus_flag, bool(self.info.get("CDISpecDirs")))

    @property
    def has_bridge(self) -> bool:
        return bool(self.api.networks(names=["bridge"]))

    def image(self, name: str) -> Image | None:
        known = digests.ids_with(name) if name.startswith("sha256:") else []
        return next(filter(None, map(super().image, [name, *known])), None)

    def config_digest(self, image: Image) -> str:
        if not _is_containerds(image):
            return image.id
        if digest := digests.of(image.id, self.api):
            return digest
        raise Unavailable("engine.failed", f"{self} exported {image.id} without a manifest", "Check its log.")

    def may_be_index(self, image: Image) -> bool:
        """Whether several platforms may share this id. Before Docker 28, the containerd store does not say."""
        kind = (image.details.get("Descriptor") or {}).get("mediaType", "index")
        return _is_containerds(image) and bool(re.search("index|list", kind))

    def platform_digest(self, image: Image, platform: Platform) -> str | None:
        """The digest of one platform's manifest in such an index, if this Docker tells."""
        details = self.api.get(f"{self.api.base_url}/images/{image.id}/json", params={"manifests": "1"}).json()
        for each in details.get("Manifests") or []:
            found = each["Descriptor"].get("platform", {})
            if f"{found.get('os')}/{found.get('architecture')}" == platform.name:
                return str(each["ID"])
        return None

    @contextmanager
    def building(self, request: BuildRequest, scratch: Path) -> Iterator[BuildCommand]:
        metadata = scratch / "metadata.json"
        words = [*buildx(self.site), "build", "--builder=default", "--progress=plain", "--provenance=false"]
        # As --load, in the form that every registry takes. From 0.31 on, BuildKit would choose the OCI's.
        words.append("--output=type=docker,oci-mediatypes=false")
        environment = {name: value for name, value in os.environ.items() if name != "DOCKER_CONTEXT"} | {
            "DOCKER_HOST": self.address,
            "BUILDX_CONFIG": str(home.folder("cache", "buildx")),
            "BUILDX_GIT_INFO": "false",
        }
        if isinstance(self.api.cert, tuple):  # a context keeps its certificates as DOCKER_CERT_PATH does
            environment["DOCKER_CERT_PATH"] = os.path.dirname(self.api.cert[0])
            environment["DOCKER_TLS_VERIFY" if self.api.verify else "DOCKER_TLS"] = "1"
        words.append(f"--metadata-file={metadata}")
        yield BuildCommand(words, environment, lambda: self.id_in(json.loads(metadata.read_bytes())))

    def id_in(self, metadata: Mapping[str, str]) -> str:
        """The classic store knows an image by its config's digest, and the containerd store by its manifest's."""
        digest = metadata["containerimage.digest"]
        config = metadata.get("containerimage.config.digest", digest)
        if config == digest or not self.image(digest):
            return config
        digests.remember(digest, config)
        return digest

    def pull(self, source: Reference, platform: Platform) -> str | None:
        version = source.digest or source.tag
        pull = partial(self.api.pull, source.name, version, stream=True, decode=True, platform=platform.name)
        cause = _failure(pull)
        if cause and (fix := logins.helper_fix(cause)):  # a public image needs no login
            progress.warn("registry.credentials", f"pulling without a login: {cause}", fix)
            return _failure(partial(pull, auth_config={}))
        return cause

    def push(self, image: Image, destination: Reference) -> str | None:
        with home.mutex(f"push-{short_hash(str(destination))}"):
            is_its_own = self.image(str(destination)) is not None
            self.tag(image.id, str(destination))
            try:
                return _failure(lambda: self.api.push(destination.name, destination.tag, stream=True, decode=True))
            finally:
                with suppress(OSError):  # the SDK's errors, and those of an engine that has gone
                    if not is_its_own:
                        self.api.remove_image(str(destination), noprune=True)

    def trust_fixes(self, registry: str) -> tuple[str, str]:
        """The daemon makes the connection itself, and does not read the site's settings."""
        return (
            f"Docker's daemon reads a registry's CA from /etc/docker/certs.d/{registry}/ca.crt.",
            f"If plain HTTP is meant, add {registry} to insecure-registries in Docker's daemon.json.",
        )

    def prune_build_cache(self) -> None:
        # From API 1.52 on the records are under BuildCacheUsage, and only if `verbose` asks for them.
        usage = self.api.get(f"{self.api.base_url}/system/df", params={"type": "build-cache", "verbose": "1"}).json()
        if ours := unused_build_steps(usage.get("BuildCache") or usage.get("BuildCacheUsage", {}).get("Items") or []):
            self.api.prune_builds(filters={"id": "|".join(ours)}, all=True)  # type: ignore[arg-type]


def buildx(site: Site) -> list[str]:
    """The command for buildx: the host's, unless it is missing, broken or too old for kiln's options."""
    for command in (["docker", "buildx"], ["docker-buildx"]):
        with suppress(OSError):
            if "--provenance" in processes.run([*command, "build", "--help"]).stdout:
                return command
    return [str(tools.private_prefix("docker-buildx", site) / "bin/docker-buildx")]


def _is_containerds(image: Image) -> bool:
    """Before Docker 28 the containerd store shows only by having no graph driver's data."""
    return "Descriptor" in image.details or not (image.details.get("GraphDriver") or {}).get("Data")


def _failure(transfer: Callable[[], Iterable[dict[str, Any]]]) -> str | None:
    try:
        return next(filter(None, map(error_in, transfer())), None)
    except docker.errors.APIError as error:
        return str(error.explanation)
    except (docker.errors.DockerException, docker.credentials.StoreError) as error:  # a credential helper's
        return str(error)


def error_in(event: Mapping[str, Any]) -> str | None:
    """Of a stream of Docker's. `error` is deprecated since API 1.48."""
    return (event.get("errorDetail") or {}).get("message") or event.get("error")


def unused_build_steps(records: list[dict[str, Any]]) -> list[str]:
    """The ids of BuildKit's records of our own steps that no image shares."""
    runs = {each["ID"] for each in records if _OUR_BUILD_STEP.search(each["Description"])}

    def is_our_copy(record: dict[str, Any]) -> bool:
        """A COPY says nothing of itself, and while it stays, so does every step under it."""
        parents = record.get(" Parents") or record.get("Parents") or [record.get("Parent")]  # the space is Docker's
        return not record["Description"].startswith("mount ") and not runs.isdisjoint(parents)

    return [each["ID"] for each in records if (each["ID"] in runs or is_our_copy(each)) and not each["Shared"]]
