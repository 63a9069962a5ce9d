"""Sources are URLs or folders; inside kiln both are URLs."""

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
        return _readable(expanded, origin)
    return (relative_to / os.path.expanduser(expanded)).resolve().as_uri()


def _readable(url: str, origin: str) -> str:
    """The URL with its login percent-encoded. One that cannot be read is not repeated: it may hold a password."""
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018  # raises if a password has ended the host early
    except ValueError:
        raise BadInput(
            "site.url",
            f"{origin} has a URL that cannot be read; the usual cause is one of / ? # [ ] in its password",
            "Percent-encode the password (/ is %2F), or write ${NAME} in its place and export that variable.",
        ) from None
    login, at, host = parts.netloc.rpartition("@")
    return parts._replace(netloc=quote(login, safe=":%") + at + host).geturl() if at else url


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
