"""Helper programs: the host's own where it has them, else a pinned private copy from conda-forge."""

import json
import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from kiln.site.config import Site
from kiln.util import home, processes, progress
from kiln.util.errors import Unavailable
from kiln.util.files import short_hash

# Program to the conda-forge packages that provide it.
PACKAGES = {
    "podman": ("podman=5.8.2", "runc"),
    "docker-buildx": ("docker-buildx=0.34",),
    "gpgv": ("gnupg",),
    "oras": ("oras=1.2.3",),
    "cosign": ("cosign=3.0.4",),
    "zstd": ("zstd=1.5",),
    "osv-scanner": ("osv-scanner=2.2.2",),
}
# From which version, and up to which, the host's own will do. An older oras prints no JSON. An older cosign asks
# Sigstore's servers even when it is given a key, and cosign 4 is to drop the format of the signatures in registries.
# No other series of osv-scanner has been tried with the records that kiln hands it.
_USABLE = {"oras": ((1, 2, 0), (2,)), "cosign": ((3, 0, 4), (4,)), "osv-scanner": ((2, 2, 2), (2, 3))}


def program(name: str, site: Site) -> Path:
    found = shutil.which(name)
    return Path(found) if found and _is_usable(name, found) else private_prefix(name, site) / "bin" / name


@cache
def _is_usable(name: str, path: str) -> bool:
    if name not in _USABLE:
        return True
    try:
        said = processes.run([path, "--version" if name == "osv-scanner" else "version"]).stdout
    except OSError:  # it is no program
        return False
    version = re.search(r"[Vv]ersion:\s+v?(\d+)\.(\d+)\.(\d+)", said)
    oldest, too_new = _USABLE[name]
    return version is not None and oldest <= tuple(map(int, version.groups())) < too_new


def loaded_channel() -> Path:
    """The conda channel that came in a bundle, for a site that reaches no other."""
    return home.root() / "tools" / "channel"


def prefix_of(name: str) -> Path:
    return home.root() / "tools" / f"{name}-{short_hash(*PACKAGES[name])[:8]}"


def private_prefix(name: str, site: Site) -> Path:
    """The private installation of a program, made on first use."""
    prefix = prefix_of(name)
    # Packages embed their prefix, so it cannot be installed elsewhere and renamed: a marker says it is whole.
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    with home.mutex(f"tool-{name}", waiting_for=f"another kiln to install {name}"):
        if not marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            with progress.step(f"install {name} under {prefix.parent}"):
                _install(name, prefix, site)
            marker.touch()
    return prefix


def packages(name: str, subdir: str, site: Site) -> list[dict[str, Any]]:
    """The channel's records of what a program, or a conda spec, needs on one conda platform, such as linux-64."""
    if site.offline and not _channel(site).startswith("file:"):
        raise Unavailable("offline", f"{name} is not locked, and --offline was given", "Lock it once without that.")
    result = _conda("solve", subdir, list(PACKAGES.get(name, [name])), _channel(site), site)
    if result.returncode:
        raise _failure(f"find {name} for {subdir} on", result.stderr, site)
    return list(json.loads(result.stdout))


def channel_url(site: Site) -> str:
    return (
        (_channel(site) if site.settings.conda_forge else _conda("url", "-", [], "conda-forge", site).stdout)
        .strip()
        .rstrip("/")
    )


def unpack(files: list[Path], folder: Path, prefix: str, site: Site) -> None:
    """Install conda packages into a folder that will be moved to `prefix`."""
    if cause := processes.last_error(_conda("unpack", str(folder), [prefix, *map(str, files)], "", site)):
        raise Unavailable("tools.install", f"cannot unpack {files[0].name}: {cause}", "Run `kiln clean`, and again.")


def _install(name: str, prefix: Path, site: Site) -> None:
    specs, loaded = list(PACKAGES[name]), loaded_channel()
    if loaded.exists() and _conda("install", str(prefix), specs, loaded.as_uri(), site).returncode == 0:
        return
    channel = _channel(site)
    if site.offline and not channel.startswith("file:"):
        raise Unavailable("offline", f"{name} is not installed, and --offline was given", _fix(site))
    result = _conda("install", str(prefix), specs, channel, site)
    if result.returncode:
        raise _failure(f"install {name} from", result.stderr, site)


def _channel(site: Site) -> str:
    return site.location(site.settings.conda_forge) if site.settings.conda_forge else "conda-forge"


def _conda(verb: str, where: str, specs: list[str], channel: str, site: Site) -> CompletedProcess[str]:
    # In a process of its own, the channel's index does not stay in this one's memory.
    environment = {**os.environ, "KILN_CHANNEL": channel, "SSL_CERT_FILE": str(site.ca_bundle)}
    command = [sys.executable, "-m", "kiln.site.conda", verb, where, str(home.folder("cache", "conda")), *specs]
    return processes.run(command, env=environment)


def _failure(action: str, stderr: str, site: Site) -> Unavailable:
    return Unavailable("tools.install", f"cannot {action} conda-forge: {' '.join(stderr.split())[-500:]}", _fix(site))


def _fix(site: Site) -> str:
    return f"Install it on this host, or set conda_forge to a mirror or folder in {site.file_name}."
