"""Helper programs: the host's own where it has them, else a pinned private copy from conda-forge."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from kiln import home, processes, progress
from kiln.files import short_hash
from kiln.findings import Unavailable
from kiln.site import Site

# Program to the conda-forge packages that provide it.
PACKAGES = {
    "podman": ("podman=5.8.2", "runc"),
    "docker-buildx": ("docker-buildx=0.34",),
    "gpgv": ("gnupg",),
}


def program(name: str, site: Site) -> Path:
    found = shutil.which(name)
    return Path(found) if found else private_prefix(name, site) / "bin" / name


def prefix_of(name: str) -> Path:
    return home.root() / "tools" / f"{name}-{short_hash(*PACKAGES[name])[:8]}"


def private_prefix(name: str, site: Site) -> Path:
    """The private installation of a program, made on first use."""
    prefix = prefix_of(name)
    # Packages embed their prefix, so it cannot be installed elsewhere and renamed: a marker says it is whole.
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    with home.locked(f"tool-{name}", waiting_for=f"another kiln to install {name}"):
        if not marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            with progress.step(f"install {name} under {prefix.parent}"):
                _install(name, prefix, site)
            marker.touch()
    return prefix


def _install(name: str, prefix: Path, site: Site) -> None:
    channel = site.location(site.settings.conda_forge) if site.settings.conda_forge else "conda-forge"
    fix = f"Install {name} on this host, or set conda_forge to a mirror or folder in {site.file_name}."
    if site.offline and not channel.startswith("file:"):
        raise Unavailable("offline", f"{name} is not installed, and --offline was given", fix)
    # In a process of its own, the channel's index does not stay in this one's memory.
    environment = {**os.environ, "KILN_CHANNEL": channel, "SSL_CERT_FILE": str(site.ca_bundle)}
    cache = home.folder("cache", "conda")
    command = [sys.executable, "-m", "kiln.conda", str(prefix), str(cache), *PACKAGES[name]]
    result = processes.run(command, env=environment)
    if result.returncode:
        cause = " ".join(result.stderr.split())[-500:]
        raise Unavailable("tools.install", f"cannot install {name} from conda-forge: {cause}", fix)
