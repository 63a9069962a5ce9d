"""Sources are URLs or folders; inside kiln both are URLs."""

from __future__ import annotations

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from kiln.util.errors import BadInput


def to_url(value: str, relative_to: Path, origin: str) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise BadInput("site.variable", f"{origin} uses {match[0]}, which is not set", f"Export {match[1]}.")
        # Between :// and @ it is a name or password, whose punctuation must not be read as the URL's.
        in_credentials = "://" in value[: match.start()] and "@" in value[match.end() :]
        return quote(os.environ[match[1]], safe="") if in_credentials else os.environ[match[1]]

    expanded = re.sub(r"\$\{(\w+)\}", variable, value.strip())
    if re.match(r"(https?|file)://", expanded):
        return expanded
    return (relative_to / Path(expanded).expanduser()).resolve().as_uri()


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path)) if parts.scheme == "file" else None


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """The URL without its user and password, and those two."""
    parts = urlsplit(url)
    if parts.username is None:
        return url, None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return bare, (unquote(parts.username), unquote(parts.password or ""))
