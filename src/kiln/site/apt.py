"""apt archives at this site. Mirrors, passwords and authorities reach a build only as secrets."""

import re
from pathlib import Path

from kiln.site.config import Site
from kiln.site.urls import split_credentials
from kiln.util.errors import Unavailable

_HOST_SOURCES = Path("/etc/apt")


def archive(site: Site, name: str) -> str | None:
    """The archive whose path ends in `name`: the site's, else the one that this host's apt uses."""
    if name in site.settings.apt:
        return site.location(site.settings.apt[name])
    files = [_HOST_SOURCES / "sources.list", *sorted(_HOST_SOURCES.glob("sources.list.d/debian*"))]
    entry = re.compile(rf"^(?:deb (?:\[.*\] )?|URIs:) *(https?://\S+/{re.escape(name)})/?(?:\s|$)", re.M)
    matches = (entry.search(path.read_text(errors="replace")) for path in files if path.is_file())
    return next((match[1] for match in matches if match), None)


def at_site(site: Site, name: str) -> str:
    """Where this site has an archive, given its address or the last part of its path."""
    mirrors = {key.rstrip("/"): site.location(url).rstrip("/") for key, url in site.settings.apt.items()}
    if prefix := max((key for key in mirrors if "://" in key and name.startswith(key)), key=len, default=None):
        return mirrors[prefix] + name.removeprefix(prefix).rstrip("/")
    found = mirrors.get(name.rstrip("/").rpartition("/")[2]) or (name if "://" in name else archive(site, name))
    if found is None:
        raise Unavailable(
            "bootstrap.archive",
            f"no archive `{name}` is known: this host's apt sources name none",
            f'Name one in {site.file_name}: [apt] {name} = "https://your-mirror/{name}". '
            "Where a registry answers, `kiln lock --upgrade` locks Debian's image instead.",
        )
    return found.rstrip("/")


def secrets(site: Site) -> dict[str, bytes]:
    """What the scripts that run apt in a build read."""
    rewrites, logins = [], []
    # sed applies them in turn, and `t` ends a line's turn: address prefixes come first, the longest leading.
    for key in sorted(site.settings.apt, key=lambda key: ("://" not in key, -len(key))):
        mirror, credentials = split_credentials(site.location(site.settings.apt[key]).rstrip("/"))
        rewrites.append(_rewrite(key.rstrip("/"), mirror))
        if credentials:
            logins.append(f"machine {mirror} login {credentials[0]} password {credentials[1]}\n")
    return {
        "kiln-ca": site.ca_bundle.read_bytes(),
        "kiln-apt-mirrors": "".join(["# sed\n", *rewrites]).encode(),
        "kiln-apt-logins": "".join([*logins, "\n"]).encode(),
    }


def _rewrite(key: str, mirror: str) -> str:
    """A sed command. `key` is an address prefix, or the last part of an archive's path."""
    literal = re.sub(r"[.*+?(){}[|^$\\#]", r"\\\g<0>", key)
    replacement = re.sub(r"[&\\#]", r"\\\g<0>", mirror)
    if "://" in key:
        return f"s#{literal}#{replacement}#\nt\n"
    return f"s#https?://[^ ]+/{literal}/?( |$)#{replacement}\\1#\nt\n"
