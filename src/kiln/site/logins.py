"""What `docker login` has stored: in Docker's config.json, or with a credential helper that it names."""

import base64
import json
import re
import subprocess
from typing import NamedTuple

from kiln.util import home, progress

TOKEN_USER = "<token>"  # its secret is an identity token, not a password
_DOCKER_HUB = "https://index.docker.io/v1/"


class Login(NamedTuple):
    user: str
    secret: str


def of(registry: str) -> Login | None:
    file = home.user_folder("DOCKER_CONFIG", ".docker") / "config.json"
    config = json.loads(file.read_bytes()) if file.exists() else {}
    server = _DOCKER_HUB if registry == "docker.io" else registry
    if helper := config.get("credHelpers", {}).get(server) or config.get("credsStore"):
        login = _from_helper(helper, server)
    else:
        entries = {_host(name): entry for name, entry in config.get("auths", {}).items()}
        login = _from_entry(entries.get(_host(server), {}))
    if login:
        progress.hide(login.secret)
    return login


def helper_fix(cause: str) -> str | None:
    """What to do, if this failure is a credential helper's."""
    helper = re.search(r"docker-credential-[\w.-]*\w", cause)
    return (
        helper
        and f"Install or repair {helper[0]}, or take it out of credsStore and credHelpers in Docker's config.json."
    )


def _host(server: str) -> str:
    return server.rpartition("://")[2].partition("/")[0]


def _from_helper(helper: str, server: str) -> Login | None:
    result = subprocess.run([f"docker-credential-{helper}", "get"], input=server, capture_output=True, text=True)
    if result.returncode:  # it has none
        return None
    stored = json.loads(result.stdout)
    return Login(stored["Username"], stored["Secret"])


def _from_entry(entry: dict[str, str]) -> Login | None:
    if token := entry.get("identitytoken"):
        return Login(TOKEN_USER, token)
    user, _, secret = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    return Login(user, secret) if user else None
