"""Requirements that are given by URL: a git repository, a wheel or an sdist."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, parse_qsl, unquote, urlencode, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from kiln.site.urls import to_url
from kiln.util.errors import BadInput
from kiln.util.files import short_hash

_LINE = re.compile(
    r"(?:(?P<name>[^@:/\s\[]+\s*(?:\[.*?\])?)\s*@\s*)?(?P<url>[a-z+]+://\S+?)(?:\s*;\s+|\s+;\s*|$)(?P<marker>.*)"
)
# The parameters that grant access to a file, and do not choose it: logins, and the signatures of S3, GCS and Azure.
_SIGNING = re.compile(
    r"(?i)x-(amz|goog)-.*|.*(token|secret|password|signature|(api|access|private)[_-]?key(id)?|credentials?)"
    r"|expires|policy|key-pair-id|sig|s[tepvri]|spr|sk[a-z]+"
)
_SCHEMES = ("http", "https", "file", "git+http", "git+https", "git+ssh", "git+file", "git+git", "git")


class DirectUrl(NamedTuple):
    written: str  # less its revision and fragment; it may hold a login, or ${VARIABLES}
    revision: str | None  # a branch, tag or commit
    subdirectory: str | None
    sha256: str | None
    requirement: str | None  # its name, extras and marker; None where only the source can tell its name
    marker: str = ""

    @property
    def name(self) -> str | None:
        return canonicalize_name(Requirement(self.requirement).name) if self.requirement else None

    @property
    def is_git(self) -> bool:
        return self.written.startswith("git")

    @property
    def url(self) -> str:
        """As a lock keeps it: with no login or query, either of which may be a secret. ssh's user name is none."""
        parts = urlsplit(self.written)
        login, _, host = parts.netloc.rpartition("@")
        user = f"{login.partition(':')[0]}@" if login and parts.scheme == "git+ssh" else ""
        return f"{parts.scheme}://{user}{host}{parts.path}"

    @property
    def query(self) -> str:
        """The parameters that choose the file. One whose value is a ${VARIABLE} is taken for a secret."""
        pairs = parse_qsl(urlsplit(self.written).query, keep_blank_values=True)
        return urlencode([(name, value) for name, value in pairs if not (_SIGNING.fullmatch(name) or "${" in value)])

    @property
    def query_hash(self) -> str | None:
        return short_hash(self.query) if self.query else None

    @property
    def file(self) -> str:
        return unquote(os.path.basename(urlsplit(self.written).path))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{self.url}{revision}{f'#{self.subdirectory}' if self.subdirectory else ''}"


def parse(line: str, where: str) -> DirectUrl | None:
    """None if the line names no URL."""
    parts = _LINE.fullmatch(line.strip())
    if parts is None:
        return None
    address, _, fragment = parts["url"].partition("#")
    options = {name: values[0] for name, values in parse_qs(fragment).items()}
    direct_url = _located(address, options, where)
    wheel = direct_url.file.partition("-")[0] if direct_url.file.endswith(".whl") else None
    name, marker = parts["name"] or options.get("egg") or wheel, f" ; {parts['marker']}" if parts["marker"] else ""
    try:
        requirement = str(Requirement(f"{name or 'unnamed'}{marker}"))
    except InvalidRequirement as error:
        message = f"{where}: the name or marker of {direct_url} cannot be read: {str(error).splitlines()[0]}"
        raise BadInput("stack.requirement", message, 'Write it as in "name @ git+https://host/repo@v1".') from error
    return direct_url._replace(requirement=requirement if name else None, marker=parts["marker"])


def _located(address: str, options: dict[str, str], where: str) -> DirectUrl:
    if (scheme := address.partition("://")[0]) not in _SCHEMES:
        message = f"{where}: kiln cannot fetch {scheme}:// sources"
        raise BadInput("stack.requirement", message, "Use git+https, or an archive's URL.")
    require_readable(address, where)
    revision, inside = "", options.get("subdirectory", "")
    if scheme.startswith("git") and "@" in urlsplit(address).path:
        address, _, revision = address.rpartition("@")
    direct_url = DirectUrl(
        address, unquote(revision) or None, inside or None, options.get("sha256", "").lower() or None, None
    )
    if unquote(revision).startswith("-") or inside.startswith("/") or ".." in inside.split("/"):
        raise BadInput("stack.requirement", f"{where}: {direct_url} has a bad revision or subdirectory", "Correct it.")
    return direct_url


def require_readable(url: str, where: str) -> None:
    """Its variables need not be set yet."""
    to_url("https://" + re.sub(r"\$\{\w+\}", "1", url.partition("://")[2]), Path(), where)
