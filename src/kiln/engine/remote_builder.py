"""Building on a buildx builder that shares nothing with the engine: images come and go through a registry."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from kiln.engine import build
from kiln.engine.base import BuildRequest
from kiln.engine.docker import buildx
from kiln.site.config import Site
from kiln.util import processes, progress
from kiln.util.errors import BadInput, Unavailable


@dataclass(frozen=True)
class Cache:
    """Image references, or buildx's own `type=...` text."""

    read: str | None = None
    write: str | None = None


@dataclass(frozen=True)
class Builder:
    name: str
    driver: str
    site: Site

    @classmethod
    def named(cls, name: str, site: Site) -> Builder:
        result = processes.run([*buildx(site), "inspect", f"--builder={name}"])
        driver = re.search(r"^Driver:\s+(\S+)", result.stdout, re.M)
        if result.returncode or driver is None:
            cause = " ".join(result.stderr.split()).removeprefix("ERROR: ")
            raise BadInput("builder.unknown", f"cannot use the builder {name}: {cause}", "See `docker buildx ls`.")
        return cls(name, driver[1], site)

    def build(self, request: BuildRequest, destination: str, cache: Cache, title: str) -> None:
        """Build, and push the result as `destination`."""
        command = [*buildx(self.site), "build", f"--builder={self.name}", "--progress=plain"]
        # BuildKit's attestations would wrap the image in an index, and its SBOM needs an image from Docker Hub.
        command += ["--provenance=false", "--sbom=false", *self.outputs(destination, cache)]
        with progress.step(title) as report, processes.private_folder("kiln-build-") as scratch:
            command += build.options(request, scratch)
            status, tail = build.follow(command, self._environment(), request.log, report)
            if status:
                raise self._unreachable(tail) or build.failure(request, tail)

    def outputs(self, destination: str, cache: Cache) -> list[str]:
        words, names = [], [destination]
        if cache.read:
            words.append(f"--cache-from={self._cache(cache.read)}")
        if cache.write and self.driver == "docker" and "=" not in cache.write:
            # Docker's own BuildKit can keep a cache only inside an image.
            words.append("--cache-to=type=inline")
            names.append(cache.write)
        elif cache.write:
            words.append(f"--cache-to={self._cache(cache.write, ',mode=max')}")
        # BuildKit 0.31 made OCI's media types the default, and some registries refuse them.
        output = f"--output=type=image,push=true,oci-mediatypes=false{self._transport(destination)}"
        return [*words, *(f"--tag={name}" for name in names), output]

    def _environment(self) -> dict[str, str]:
        environment = {**os.environ, "BUILDX_GIT_INFO": "false"}
        if self.driver == "docker" and self.name != "default":
            # Such a builder is a context's daemon, and buildx uses it only from within that context.
            environment.pop("DOCKER_HOST", None)
            environment["DOCKER_CONTEXT"] = self.name
        return environment

    def _cache(self, where: str, options: str = "") -> str:
        return where if "=" in where else f"type=registry,ref={where}{options}{self._transport(where)}"

    def _transport(self, image: str) -> str:
        insecure = self.driver != "docker" and self.site.allows_http(image.partition("/")[0])
        return ",registry.insecure=true" if insecure else ""

    def _unreachable(self, tail: list[str]) -> Unavailable | None:
        last = next((line for line in reversed(tail) if line.startswith("ERROR")), "")
        if "did not complete successfully" in last or "executor failed running" in last:
            return None  # a step of the build said no, whatever its words
        if re.search(r"x509|unauthorized|HTTP response to HTTPS|dial |[Cc]annot connect|deadline exceeded", last):
            return Unavailable(
                "builder.unreachable",
                f"the builder {self.name} does not answer, or cannot use the registry: {last.removeprefix('ERROR: ')}",
                "Check `docker buildx ls`, `docker login`, and the registry's entry in the builder's buildkitd.toml.",
            )
        return None
