"""A private Podman under KILN_HOME, for hosts that have no engine."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from kiln.engine import limits, podman
from kiln.engine.base import BuildCommand, BuildRequest, Engine
from kiln.engine.podman import Podman
from kiln.site import tools
from kiln.site.config import Site
from kiln.util import home, processes
from kiln.util.errors import Unavailable
from kiln.util.files import replacing, write_atomically

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")  # on, since Ubuntu 24.04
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


class Embedded(Podman):
    kind = "embedded"

    def __str__(self) -> str:
        return f"kiln's embedded Podman {self.version}"

    @property
    def has_bridge(self) -> bool:
        return False

    @contextmanager
    def building(self, request: BuildRequest, scratch: Path) -> Iterator[BuildCommand]:
        """A build that is stopped leaves a working container, and so a marker for `_tidy_up`."""
        marker = home.folder("podman", "unfinished") / os.urandom(6).hex()
        marker.touch()
        with super().building(request, scratch) as command:
            yield command._replace(environment=command.environment | podman.scratch_variable())
        marker.unlink()


@contextmanager
def started(site: Site) -> Iterator[Engine]:
    fix = _way_out()
    if obstacle := _obstacle():
        raise Unavailable("engine.missing", f"no engine answers, and kiln's own cannot run: {obstacle}", fix)
    launcher = _configure(tools.private_prefix("podman", site))
    try:
        with home.mutex("podman-users", shared=True), podman.served(Embedded, str(launcher), site, fix) as engine:
            yield engine
    finally:
        _tidy_up(str(launcher))


def _way_out() -> str:
    """AppArmor's rule is no obstacle by itself: an administrator may have given this Podman a profile."""
    if os.geteuid() != 0 and os.access(APPARMOR_SWITCH, os.R_OK) and APPARMOR_SWITCH.read_text().strip() == "1":
        return (
            "AppArmor here gives user namespaces only to programs that it knows. Install the system's own Podman "
            "(`sudo apt install podman`), which kiln then uses, or point DOCKER_HOST at an engine."
        )
    return podman.WAY_OUT


def _obstacle() -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0 and not shutil.which("newuidmap"):
        return "this user is not root, and newuidmap is not installed"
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
    with home.mutex("podman-boot"):
        marker = run / "boot-id"
        if not marker.exists() or marker.read_text() != boot:
            shutil.rmtree(run, ignore_errors=True)
            write_atomically(marker, boot.encode())
    return run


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
