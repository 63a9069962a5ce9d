"""Podman as an engine: the host's, or a private one under KILN_HOME. Each run serves its own socket."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import docker
import docker.errors
import tomli_w

from kiln.engine import limits
from kiln.engine.client import Engine
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import home, processes
from kiln.util.errors import Unavailable
from kiln.util.files import replacing, write_atomically

_START_SECONDS = 60
_WAY_OUT = (
    "Run as root, or have an administrator install Docker or rootless Podman (newuidmap, and a range in "
    "/etc/subuid), or point DOCKER_HOST at an engine elsewhere. `kiln check` and `render` need no engine."
)
_LAUNCHER = """#!/bin/sh
# Runs kiln's embedded Podman on its own storage.
state={state}
prefix={prefix}
export CONTAINERS_CONF="$state/containers.conf" CONTAINERS_STORAGE_CONF="$state/storage.conf"
export PODMAN_IGNORE_CGROUPSV1_WARNING=1 PATH="$PATH:$prefix/bin"

# Rootless Podman keeps the process that holds its user namespace here. This one is not shared with the host's.
if [ "$(id -u)" != 0 ]; then
    export XDG_RUNTIME_DIR="$state/run/user"
    (umask 77 && mkdir -p "$XDG_RUNTIME_DIR/libpod/tmp")
fi

# Podman needs a signature policy, and looks for one only in /etc and under HOME.
if [ ! -e /etc/containers/policy.json ] && [ ! -e "$HOME/.config/containers/policy.json" ]; then
    case "$1" in
    pull | push) # credential helpers need the real HOME
        verb=$1
        shift
        set -- "$verb" --signature-policy="$state/home/.config/containers/policy.json" "$@"
        ;;
    *) export DOCKER_CONFIG="${{DOCKER_CONFIG:-$HOME/.docker}}" HOME="$state/home" ;;
    esac
fi
exec "$prefix/bin/podman" "$@"
"""


@contextmanager
def of_host(site: Site) -> Iterator[Engine]:
    program = shutil.which("podman")
    if program is None:
        raise Unavailable("engine.missing", "there is no `podman` on PATH", "Install it, or unset KILN_ENGINE.")
    with _served("podman", program, site) as engine:
        yield engine


@contextmanager
def embedded(site: Site) -> Iterator[Engine]:
    if obstacle := _obstacle():
        raise Unavailable("engine.missing", f"no engine answers, and kiln's own cannot run: {obstacle}", _WAY_OUT)
    launcher = _configure(tools.private_prefix("podman", site))
    try:
        with home.locked("podman-users", shared=True), _served("embedded", str(launcher), site) as engine:
            yield engine
    finally:
        _tidy_up(str(launcher))


def _obstacle() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0 and not shutil.which("newuidmap"):
        return "this user is not root, and newuidmap is not installed"
    return None


@contextmanager
def _served(kind: str, program: str, site: Site) -> Iterator[Engine]:
    # Not under KILN_HOME or TMPDIR, whose paths may be too long for a socket.
    with (
        tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as folder,
        open(f"{folder}/log", "w+") as log,
    ):
        address = f"unix://{folder}/podman.sock"
        command = [program, "system", "service", "--time=0", address]
        with processes.child(command, stdout=log, stderr=log) as service:
            api = _await_answer(address, service)
            if api is None:
                log.seek(0)
                cause = (log.read().strip().splitlines() or ["it did not answer"])[-1]
                raise Unavailable("engine.missing", f"Podman cannot start here: {cause}", _WAY_OUT)
            yield Engine(kind, api, address, site, [program])


def _await_answer(address: str, service: subprocess.Popen[str]) -> docker.APIClient | None:
    deadline = time.monotonic() + _START_SECONDS
    while service.poll() is None and time.monotonic() < deadline:
        try:
            return docker.APIClient(address, version="auto", timeout=None)  # type: ignore[arg-type]
        except docker.errors.DockerException:
            time.sleep(0.02)
    return None


def _configure(prefix: Path) -> Path:
    """Write the private Podman's settings, and a launcher with which users reach it too."""
    state = home.folder("podman")
    run = _runtime_folder(state)
    settings: dict[str, dict[str, object]] = {
        "containers.conf": {
            "containers": {
                "default_ulimits": limits.as_arguments(),
                "log_driver": "k8s-file",
                "netns": "host",  # a bridge would need the host's firewall tools
                "seccomp_profile": str(prefix / "share/containers/seccomp.json"),
            },
            "engine": {
                "runtime": "runc",  # crun refuses hybrid cgroups
                "runtimes": {"runc": [str(prefix / "bin/runc")]},
                "conmon_path": [str(prefix / "bin/conmon")],
                "helper_binaries_dir": [str(prefix / folder) for folder in ("libexec/podman", "lib/podman", "bin")],
                "cgroup_manager": "cgroupfs",
                "events_logger": "file",
                "lock_type": "file",  # the default is shared with every other Podman on the host
                "tmp_dir": str(run / "tmp"),
                "image_copy_tmp_dir": str(home.folder("podman", "scratch")),
                "exit_command_delay": 0,  # or conmon outlives kiln by five minutes
            },
            "network": {"network_config_dir": str(home.folder("podman", "networks"))},
        },
        "storage.conf": {
            "storage": {
                "driver": "overlay",
                "graphroot": str(state / "storage"),
                "rootless_storage_path": str(state / "storage"),
                "runroot": str(run / "storage"),
                "options": {"overlay": {"skip_mount_home": "true"}},  # or a mount is left behind
            }
        },
    }
    for name, content in settings.items():
        _write_if_changed(state / name, tomli_w.dumps(content))
    _write_if_changed(
        state / "home/.config/containers/policy.json", (prefix / "etc/containers/policy.json").read_text()
    )
    launcher = home.root() / "bin" / "podman"
    text = _LAUNCHER.format(state=shlex.quote(str(state)), prefix=shlex.quote(str(prefix)))
    if not launcher.exists() or launcher.read_text() != text:
        with replacing(launcher) as scratch:
            scratch.write_text(text)
            scratch.chmod(0o755)
    return launcher


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        write_atomically(path, text.encode())


def _runtime_folder(state: Path) -> Path:
    """Podman expects this folder to be empty after a boot, as /run is."""
    run, boot = state / "run", Path("/proc/sys/kernel/random/boot_id").read_text()
    with home.locked("podman-boot"):
        marker = run / "boot-id"
        if not marker.exists() or marker.read_text() != boot:
            shutil.rmtree(run, ignore_errors=True)
            write_atomically(marker, boot.encode())
    return run


def build_environment(engine: Engine) -> dict[str, str]:
    """Podman builds under TMPDIR, and a killed build leaves its files there, so that is a folder of ours."""
    if engine.kind != "embedded" and os.geteuid() != 0 and not os.environ.get("XDG_RUNTIME_DIR"):
        return {}  # it would look for its own state under TMPDIR too
    return {"TMPDIR": str(home.folder("podman", "scratch"))}


@contextmanager
def building() -> Iterator[None]:
    """Marks a build for as long as it has not ended by itself: one that is stopped leaves a working container."""
    marker = home.folder("podman", "unfinished") / os.urandom(6).hex()
    marker.touch()
    yield
    marker.unlink()


def release_scratch() -> None:
    """Undo the bind mounts of a build that was stopped. No build may be running."""
    scratch = f"{home.root()}/podman/scratch/"
    for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
        mount = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), line.split()[1])
        if mount.startswith(scratch):
            processes.run(["umount", "--lazy", mount])


def _tidy_up(launcher: str) -> None:
    """The last kiln to leave removes what stopped builds left, and what Podman would keep running."""
    with home.if_free("podman-users") as alone:
        if not alone:
            return
        if markers := list(home.folder("podman", "unfinished").iterdir()):
            listing = processes.run([launcher, "ps", "--all", "--external", "--format={{.Names}}"]).stdout
            if working := [name for name in listing.split() if "working-container" in name]:
                processes.run([launcher, "rm", "--force", *working])
            release_scratch()
            for marker in markers:
                marker.unlink(missing_ok=True)
        # Rootless Podman keeps a process to hold its user namespace.
        if os.geteuid() != 0 and not processes.run([launcher, "ps", "--quiet"]).stdout.strip():
            processes.run([launcher, "system", "migrate"])
