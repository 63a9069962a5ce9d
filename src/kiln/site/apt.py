"""apt archives at this site. Mirrors, passwords and authorities reach a build only as secrets."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from packageurl.contrib import purl2url

from kiln.site.config import Site
from kiln.site.urls import split_credentials
from kiln.util.errors import BadInput

HOST_SOURCES = Path("/etc/apt")
_UBUNTU_SERVICES = {"ubuntu-snapshot": "https://snapshot.ubuntu.com", "launchpad": "https://launchpad.net"}

# Other publishers end their paths in these names too, as in deadsnakes/ppa/ubuntu and Docker's linux/debian.
# A distribution's own archive lies at the top of its host, or where Nexus, Artifactory and FTP sites put a mirror.
_DISTRIBUTIONS = ("debian", "debian-security", "ubuntu", "ubuntu-ports")
_MIRROR_ROOT = "https?://[^/ ]+(/(repository|artifactory|pub|pub/[Ll]inux|mirrors?))?"
_LOOK_ALIKE = "https://apt.kitware.com"  # CMake's archive, which many CUDA images add, is at /ubuntu


def archive(site: Site, name: str) -> str | None:
    """The address of a named archive: the site's, else the one that this host's apt uses, else the public one."""
    if name in site.settings.apt:
        return site.location(site.settings.apt[name]).rstrip("/")
    files = [HOST_SOURCES / "sources.list", *sorted(HOST_SOURCES.glob("sources.list.d/debian*"))]
    sources = "\n".join(path.read_text(errors="replace") for path in files if os.access(path, os.R_OK))
    return listed_in(sources, name) or _public(name)


def _public(name: str) -> str | None:
    if name not in ("debian", "debian-security"):
        return _UBUNTU_SERVICES.get(name)
    # The package-URL library knows Debian's archive. Plain HTTP, since a new base has no CAs: the signature is checked.
    return f"http://{urlsplit(purl2url.get_download_url('pkg:deb/debian/apt@1')).netloc}/{name}"


def listed_in(sources: str, name: str) -> str | None:
    """The address that apt's sources, in either of their formats, give for a named archive."""
    pattern = rf"^(?:deb (?:\[.*\] )?|URIs:) *(https?://\S+/{re.escape(name)})/?(?:\s|$)"
    listed: list[str] = re.findall(pattern, sources, re.MULTILINE)
    return min(listed, key=lambda url: name_of(url) != name, default=None)


def name_of(address: str) -> str | None:
    """The name that stands for an archive under [apt]: the last part of its path, unless that is another's."""
    root, _, name = address.rstrip("/").rpartition("/")
    is_another = name in _DISTRIBUTIONS and root and (root == _LOOK_ALIKE or not re.fullmatch(_MIRROR_ROOT, root))
    return None if is_another else name


def at_site(site: Site, address: str) -> str:
    """Where this site has an archive, given its address or its name."""
    mirrors = {key.rstrip("/"): site.location(url).rstrip("/") for key, url in site.settings.apt.items()}
    if prefix := max((key for key in mirrors if "://" in key and address.startswith(key)), key=len, default=None):
        return mirrors[prefix] + address.removeprefix(prefix).rstrip("/")
    return mirrors.get(name_of(address) or "") or archive(site, address) or address.rstrip("/")


def secrets(site: Site) -> dict[str, bytes]:
    """What the scripts that run apt in a build read."""
    rewrites, logins = [], []
    # sed applies them in turn, and `t` ends a line's turn: address prefixes come first, the longest leading.
    for key in sorted(site.settings.apt, key=lambda key: ("://" not in key, -len(key))):
        mirror, credentials = split_credentials(site.location(site.settings.apt[key]).rstrip("/"))
        rewrites.append(_rewrite(key.rstrip("/"), mirror))
        if credentials:
            logins.append(_login(mirror, *credentials))
    return {
        "kiln-ca": site.ca_bundle.read_bytes(),
        "kiln-apt-mirrors": "".join(["# sed\n", *rewrites]).encode(),
        "kiln-apt-logins": "".join([*logins, "\n"]).encode(),
    }


def _login(mirror: str, user: str, password: str) -> str:
    """A line of apt's auth.conf, which splits at white space and has no quotes."""
    if re.search(r"\s", user + password):
        raise BadInput(
            "apt.login",
            f"the login for {mirror} has a space or a line end, which apt cannot send",
            "Use a password or token without one.",
        )
    return f"machine {mirror} login {user}{f' password {password}' if password else ''}\n"


def _rewrite(key: str, mirror: str) -> str:
    """A sed command that does to a line of apt's sources what `at_site` does to an address."""
    literal = re.sub(r"[.*+?(){}[|^$\\#]", r"\\\g<0>", key)
    replacement = re.sub(r"[&\\#]", r"\\\g<0>", mirror)
    if "://" in key:
        return f"s#{literal}#{replacement}#\nt\n"
    if key in _DISTRIBUTIONS:
        return f"\\#{_LOOK_ALIKE}/#!s#{_MIRROR_ROOT}/{literal}/?( |$)#{replacement}\\3#\nt\n"
    return f"s#https?://[^ ]+/{literal}/?( |$)#{replacement}\\1#\nt\n"
