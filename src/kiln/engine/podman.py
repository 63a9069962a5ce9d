"""Podman as an engine. Each run of kiln starts a service on a socket of its own."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import docker.errors

from kiln.engine import limits, mount_cache_keys
from kiln.engine.abilities import Abilities
from kiln.engine.base import BuildCommand, BuildRequest, Engine, Image
from kiln.formats.names import HOME_LABEL
from kiln.formats.references import Reference
from kiln.site.config import Site
from kiln.util import home, processes
from kiln.util.errors import Unavailable
from kiln.util.platforms import Platform

WAY_OUT = (
    "Run as root, or have an administrator install Docker or rootless Podman (newuidmap, and a range in "
    "/etc/subuid), or point DOCKER_HOST at an engine elsewhere. `kiln check` and `render` need no engine."
)
_START_SECONDS = 60
_NO_SELINUX = "label=disable"  # SELinux keeps a container from mounted files, and relabelling would change the user's


class Podman(Engine):
    kind = "podman"
    oldest_builder = (4, 3)

    def __str__(self) -> str:
        return f"Podman {self.version}"

    @property
    def identity(self) -> str:
        return " ".join(self.client_command)

    @property
    def abilities(self) -> Abilities:
        return Abilities(cdi=True)

    @property
    def has_bridge(self) -> bool:
        return True

    @cached_property
    def info(self) -> dict[str, Any]:
        """Podman takes long to describe itself, so it is asked only when it is somewhere else."""
        return {} if self.has_local_socket else dict(self.api.info())

    def config_digest(self, image: Image) -> str:
        return image.id

    def whole_config(self, image: Image) -> dict[str, Any]:
        """Only Podman's own API shows a HEALTHCHECK."""
        response = self.api.get(f"{self.api.base_url}/v4.0.0/libpod/images/{image.id}/json")
        response.raise_for_status()
        return image.config | {"Healthcheck": response.json().get("Healthcheck")}

    @contextmanager
    def building(self, request: BuildRequest, scratch: Path) -> Iterator[BuildCommand]:
        (scratch / "Dockerfile").write_text(mount_cache_keys.add(request.context, self.release))
        words = [*self.client_command, "build", "--layers", "--format=docker", "--pull=never", "--force-rm"]
        words += [f"--file={scratch}/Dockerfile", f"--iidfile={scratch}/id", f"--security-opt={_NO_SELINUX}"]
        words += [f"--ulimit={limit}" for limit in limits.as_arguments()]
        if self.release >= (4, 7):  # lets `kiln clean` tell our intermediate images from the user's
            words.append(f"--layer-label={HOME_LABEL}={home.identity()}")
        # Rootless and with no XDG_RUNTIME_DIR, Podman would look for its own state under TMPDIR too.
        moved = scratch_variable() if os.geteuid() == 0 or os.environ.get("XDG_RUNTIME_DIR") else {}
        yield BuildCommand(words, {**os.environ, **moved}, lambda: (scratch / "id").read_text().strip())

    def pull(self, source: Reference, platform: Platform) -> str | None:
        return self._transfer("pull", source.registry, f"--platform={platform}", str(source))

    def push(self, image: Image, destination: Reference) -> str | None:
        return self._transfer("push", destination.registry, image.id, f"docker://{destination}")

    def _transfer(self, verb: str, registry: str, *words: str) -> str | None:
        trust = [f"--cert-dir={self.site.ca_bundle.parent}"] if self.site.settings.ca_bundle else []
        trust += ["--tls-verify=false"] if self.site.allows_http(registry) else []
        return processes.last_error(processes.run([*self.client_command, verb, "--quiet", *trust, *words]))

    def trust_fixes(self, registry: str) -> tuple[str, str]:
        return (
            f"Name the registry's CA with ca_bundle in {self.site.file_name}.",
            f"If plain HTTP is meant, add {registry} to insecure_registries in {self.site.file_name}.",
        )

    def prune_build_cache(self) -> None:
        ours = f"--filter=label={HOME_LABEL}={home.identity()}"
        processes.run([*self.client_command, "image", "prune", "--force", ours])

    def container_defaults(self) -> dict[str, Any]:
        highest = [{"name": kind, "soft": most, "hard": most} for kind, most in limits.highest().items()]
        return {"ulimits": highest} if limits.is_confined_root() else {}

    def with_readable_mounts(self, host_config: Mapping[str, Any]) -> Mapping[str, Any]:
        if all(re.search(r"^[^/]|[:,][zZ](,|$)", bind) for bind in host_config.get("binds", ())):
            return host_config  # a named volume, or one that the user has Podman relabel
        return {**host_config, "security_opt": sorted({_NO_SELINUX, *host_config.get("security_opt", ())})}

    def remove_container(self, name: str) -> None:
        with suppress(OSError):  # a forced removal alone would wait ten seconds
            self.api.kill(name)
        super().remove_container(name)


def scratch_variable() -> dict[str, str]:
    """Podman builds under TMPDIR, and a killed build leaves its files there, so that is a folder of ours."""
    return {"TMPDIR": str(home.folder("podman", "scratch"))}


@contextmanager
def of_host(site: Site) -> Iterator[Engine]:
    program = shutil.which("podman")
    if program is None:
        raise Unavailable("engine.missing", "there is no `podman` on PATH", "Install it, or unset KILN_ENGINE.")
    with served(Podman, program, site) as engine:
        yield engine


@contextmanager
def served(kind: type[Podman], program: str, site: Site, way_out: str = WAY_OUT) -> Iterator[Engine]:
    # Not under KILN_HOME or TMPDIR, whose paths may be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as folder, open(f"{folder}/log", "w") as log:
        path = f"{folder}/podman.sock"
        command = [program, "system", "service", "--time=0", f"unix://{path}"]
        # Or each HEALTHCHECK gets a timer from systemd, and no container starts for a user who has no session there.
        environment = {**os.environ, "DISABLE_HC_SYSTEMD": "true"}
        with processes.child(command, env=environment, stdout=log, stderr=log) as service:
            if not _listens(path, service):
                said = Path(log.name).read_text(errors="replace").strip().splitlines() or ["it did not answer"]
                raise Unavailable("engine.missing", f"Podman cannot start here: {said[-1][:300]}", way_out)
            try:
                api = docker.APIClient(f"unix://{path}", version="auto", timeout=_START_SECONDS)
            except docker.errors.DockerException as error:
                raise _broken(program, Path(log.name)) from error
            api.timeout = None  # type: ignore[assignment]
            yield kind(api, f"unix://{path}", site, [program])


def _listens(path: str, service: subprocess.Popen[str]) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while service.poll() is None and time.monotonic() < deadline:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                return True
        time.sleep(0.02)
    return False


def _broken(program: str, log: Path) -> Unavailable:
    kept = shutil.copyfile(log, home.folder("logs") / "podman-service.log")
    message = f"Podman's service starts, but fails its first call; its log is {kept}"
    return Unavailable("engine.failed", message, f"See what `{program} info` says, or choose another with KILN_ENGINE.")
