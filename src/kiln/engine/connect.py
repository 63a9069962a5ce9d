"""Choosing the engine: Docker if it answers, else the host's Podman, else a private one."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.utils

from kiln.engine import embedded, podman, ssh
from kiln.engine.base import Engine, explaining_failures
from kiln.engine.docker import Docker
from kiln.engine.podman import Podman
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import progress
from kiln.util.errors import BadInput, Unavailable, nearest

KINDS = ("docker", "podman", "embedded")
_ANSWER_SECONDS = 10


class _DockerClient(docker.APIClient):
    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """requests would let a site's REQUESTS_CA_BUNDLE take the place of the daemon's own CA."""
        return super().merge_environment_settings(url, proxies, stream, self.verify, cert)


@contextmanager
def connect(site: Site) -> Iterator[Engine]:
    with ExitStack() as cleanup:
        engine = _choose(site, cleanup)
        cleanup.callback(engine.api.close)
        progress.say(f"engine: {engine}")
        with explaining_failures(engine):
            yield engine


def would_install(site: Site) -> bool:
    """Whether connecting would first have to download the embedded Podman."""
    if tools.prefix_of("podman").exists():
        return False
    wanted = _wanted()
    return wanted == "embedded" or not (wanted or shutil.which("podman") or _docker_answers(site))


def _choose(site: Site, cleanup: ExitStack) -> Engine:
    wanted = _wanted()
    if wanted not in (*KINDS, ""):
        raise BadInput("engine.unknown", f"KILN_ENGINE cannot be `{wanted}`", nearest(wanted, KINDS))
    if wanted in ("docker", "") and (engine := _docker(site, cleanup, required=wanted == "docker")):
        return engine
    if wanted in ("podman", ""):
        try:
            return cleanup.enter_context(podman.of_host(site))
        except Unavailable as error:
            if wanted:
                raise
            if shutil.which("podman"):
                progress.warn("engine.podman", f"not using the host's Podman: {error}")
    return cleanup.enter_context(embedded.started(site))


def is_elsewhere() -> bool:
    """Whether DOCKER_HOST or the Docker context names another machine."""
    return _wanted() in ("docker", "") and not _docker_options()["base_url"].startswith("unix://")


def _wanted() -> str:
    return os.environ.get("KILN_ENGINE", "").strip().lower()


def _docker_answers(site: Site) -> bool:
    with ExitStack() as cleanup:
        return _docker(site, cleanup, required=False) is not None


def _docker(site: Site, cleanup: ExitStack, *, required: bool) -> Engine | None:
    options = _docker_options()
    address = options["base_url"]
    if address.startswith("ssh://"):
        options = {"base_url": cleanup.enter_context(ssh.tunnel(address))}
    try:
        api = _DockerClient(**options, version="auto", timeout=_ANSWER_SECONDS)
    except (docker.errors.DockerException, OSError) as error:
        if "Permission denied" in str(error):
            raise Unavailable(
                "engine.permission",
                f"Docker at {address} denies this user",
                "Join the `docker` group and log in again, or set KILN_ENGINE=embedded to do without it.",
            ) from error
        if tls := re.search(r"\[SSL: \w+\][^(]*", str(error)):
            raise Unavailable(
                "engine.tls",
                f"no TLS session with Docker at {address}: {tls[0].strip()}",
                "Check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH, or in the Docker context.",
            ) from error
        # An engine that the user named is not swapped for one on this machine.
        if required or os.environ.get("DOCKER_HOST") or os.environ.get("DOCKER_CONTEXT") or "unix://" not in address:
            raise Unavailable(
                "engine.missing",
                f"Docker does not answer at {address}",
                "Start it, or unset DOCKER_HOST, the Docker context and KILN_ENGINE to let kiln choose an engine.",
            ) from error
        return None
    api.timeout = None  # type: ignore[assignment]
    if any("Podman" in part["Name"] for part in api.version().get("Components") or []):
        return Podman(api, address, site, [str(tools.program("podman", site)), "--url", address])
    return Docker(api, address, site, ["docker"])


def _docker_options() -> dict[str, Any]:
    options: dict[str, Any] = dict(docker.utils.kwargs_from_env())
    if "base_url" not in options:
        context = docker.ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        if context and context.name != "default":
            options = {"base_url": context.Host, "tls": context.TLSConfig}
        else:
            sockets = [Path("/var/run/docker.sock"), Path(os.environ.get("XDG_RUNTIME_DIR", "/run"), "docker.sock")]
            options = {"base_url": f"unix://{next((path for path in sockets if os.path.exists(path)), sockets[0])}"}
    return options
