"""What the `public` index means here: kiln.toml's word, else pip's and uv's own settings.

Only index and transport settings are inherited. Constraints and overrides could move a pin.
"""

import configparser
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kiln.site.urls import to_url
from kiln.util import home, toml
from kiln.util.errors import BadInput
from kiln.util.files import read_text


@dataclass(frozen=True)
class PythonIndexes:
    default: str | None  # None leaves it to the client's default
    extras: list[str]
    find_links: list[str]
    trusted_hosts: list[str]
    proxy: str | None
    cert: str | None
    no_index: bool
    # pip takes the best version over all indexes; uv stops at the first index that has the name.
    merge_indexes: bool


def discover(own: str | None, wheel_folders: list[str]) -> PythonIndexes:
    """`own` is the index that kiln.toml names, if any."""
    pip, uv = _pip_settings(), _uv_settings()

    def urls(key: str) -> list[str]:
        words = [*uv.get(key, []), *pip.get(key, "").split()]
        return list(dict.fromkeys(to_url(word, Path.cwd(), f"the {key} setting") for word in words))

    return PythonIndexes(
        default=own or next(iter(urls("index-url")), None),
        extras=[] if own else urls("extra-index-url"),
        find_links=[*wheel_folders, *urls("find-links")],
        trusted_hosts=[*uv.get("trusted-host", []), *pip.get("trusted-host", "").split()],
        proxy=pip.get("proxy"),
        cert=pip.get("cert"),
        no_index=not own and pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        merge_indexes="extra-index-url" in pip,
    )


def _config_folders() -> tuple[list[Path], Path]:
    system = [Path(folder) for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    return system, home.user_folder("XDG_CONFIG_HOME", ".config")


def _pip_settings() -> dict[str, str]:
    """pip's files in pip's order, then its variables. pip itself may not be installed."""
    system, user = _config_folders()
    named = os.environ.get("PIP_CONFIG_FILE")
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        files += [Path(os.path.expanduser("~/.pip/pip.conf")), user / "pip/pip.conf"]
    files += [Path(sys.prefix, "pip.conf"), *([Path(named)] if named else [])]

    parser = configparser.RawConfigParser(strict=False)
    for path in files if named != os.devnull else []:
        if os.path.isfile(path):
            try:
                parser.read_string(read_text(path))
            except configparser.Error as error:
                raise BadInput("site.pip", f"{path} is not a valid pip.conf", "Correct it.") from error
    pairs = [pair for name in ("global", "install") if parser.has_section(name) for pair in parser.items(name)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _uv_settings() -> dict[str, list[str]]:
    """uv's variables, then its user and system files, under pip's names."""

    def words(*names: str) -> list[str]:
        return [word for name in names for word in os.environ.get(name, "").split()]

    def unnamed(index: str) -> str:
        name, _, rest = index.partition("=")
        return rest if rest and "/" not in name else index

    found = {
        "index-url": [unnamed(word) for word in words("UV_DEFAULT_INDEX", "UV_INDEX_URL")],
        "extra-index-url": [unnamed(word) for word in words("UV_INDEX", "UV_EXTRA_INDEX_URL")],
        "find-links": [link for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link],
        "trusted-host": words("UV_INSECURE_HOST"),
    }
    # Files rank below any variable, pip's too.
    for table in _uv_tables():
        indexes = [index for index in table.get("index", []) if not index.get("explicit")]
        if not os.environ.get("PIP_INDEX_URL"):
            found["index-url"] += [index["url"] for index in indexes if index.get("default")]
            found["index-url"] += [table["index-url"]] if "index-url" in table else []
        found["extra-index-url"] += [index["url"] for index in indexes if not index.get("default")]
        found["extra-index-url"] += table.get("extra-index-url", [])
        found["find-links"] += table.get("find-links", [])
        found["trusted-host"] += table.get("allow-insecure-host", [])
    return found


def _uv_tables() -> list[dict[str, Any]]:
    if os.environ.get("UV_NO_CONFIG"):
        return []
    system, user = _config_folders()
    files = [Path("uv.toml"), *(folder / "uv/uv.toml" for folder in (user, *system, Path("/etc")))]
    if named := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    tables = [toml.read_toml(path) for path in files if os.path.isfile(path)]
    return [part for table in tables for part in (table.get("pip", {}), table)]
