"""kiln.toml, loaded. It says where files come from; stacks and locks say only what they are."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kiln.formats.references import Reference
from kiln.site import pip_config
from kiln.site.pip_config import PythonIndexes
from kiln.site.schema import FORMAT, SiteFile
from kiln.site.urls import local_path, split_credentials, to_url
from kiln.util import home, toml
from kiln.util.errors import BadInput

if TYPE_CHECKING:
    import requests


@dataclass
class Site:
    settings: SiteFile = field(default_factory=SiteFile)
    path: Path | None = None
    offline: bool = False

    @classmethod
    def load(cls, *, offline: bool = False) -> Site:
        path = _find_file()
        if path is None:
            return cls(offline=offline)
        data = toml.read_toml(path)
        if "extends" in data:
            message = f"{path} is a stack, under the name that kiln reads its site settings from"
            raise BadInput("site.is-stack", message, "Give the stack another name, such as your service's.")
        toml.require_format(data, FORMAT, path)
        return cls(toml.convert(data, SiteFile, path), path, offline)

    @property
    def file_name(self) -> str:
        """The file to name in a fix."""
        return str(self.path or "kiln.toml")

    def location(self, value: str) -> str:
        """A URL from the file, with ${VARIABLES} filled in, or a folder as a file URL."""
        return to_url(value, self.path.parent if self.path else Path.cwd(), self.file_name)

    def mirrored(self, image: str) -> str:
        """The image's name at this site. The longest mapped prefix wins."""
        full = str(Reference.parse(image))
        for prefix in sorted(self.settings.images, key=len, reverse=True):
            stem = prefix.rstrip("/")
            # After a bare host, a colon starts a port, which makes it another registry.
            if full.startswith(stem) and full[len(stem) : len(stem) + 1] in ("/:@" if "/" in stem else "/"):
                return self.settings.images[prefix].rstrip("/") + full[len(stem) :]
        return full

    def redirected(self, url: str) -> str:
        """A git or archive URL at this site. The longest mapped prefix wins."""
        bare = split_credentials(url)[0]
        prefix = max(filter(bare.startswith, self.settings.sources), key=len, default=None)
        return url if prefix is None else self.mirror_of(prefix) + bare.removeprefix(prefix)

    def mirror_of(self, prefix: str) -> str:
        given = self.settings.sources[prefix]
        mirror = given if given.startswith(("ssh://", "git://")) else self.location(given)
        return mirror.rstrip("/") + "/" * prefix.endswith("/")

    def with_indexes(self, extras: list[str], *, merged: bool) -> Site:
        """The same site, where the public index takes in these too. Unless `merged`, they keep the names they have."""
        added = [
            url for url in extras if url not in (self.python.default, *self.python.extras, *self.python.find_links)
        ]
        if not added:
            return self
        wider = replace(self)
        wider.python = replace(self.python, extras=[*added, *self.python.extras], merge_indexes=merged)
        return wider

    def is_insecure(self, registry: str) -> bool:
        return registry in self.settings.insecure_registries

    def allows_http(self, registry: str) -> bool:
        """As with Docker, a registry on this machine need not be listed."""
        return self.is_insecure(registry) or bool(re.fullmatch(r"(localhost|127(\.\d+){3})(:\d+)?", registry))

    def local_path(self, value: str) -> Path:
        return local_path(self.location(value)) or Path(value)

    @cached_property
    def python(self) -> PythonIndexes:
        own = self.settings.indexes.get("public")
        return pip_config.discover(self.location(own) if own else None, [*map(self.location, self.settings.wheels)])

    @cached_property
    def ca_bundle(self) -> Path:
        own = self.local_path(self.settings.ca_bundle) if self.settings.ca_bundle else None
        if own and not (own.is_file() and b"BEGIN CERTIFICATE" in own.read_bytes()):
            message = f"{self.file_name}: ca_bundle is not a file of PEM certificates"
            raise BadInput("site.ca-bundle", message, "Name the file that holds your site's CA.")
        from kiln.site import http  # slow to import

        return http.ca_bundle(own, self.python.cert)

    @cached_property
    def session(self) -> requests.Session:
        from kiln.site import http

        return http.Session(self.python, self.ca_bundle, offline=self.offline)


def _find_file() -> Path | None:
    if named := os.environ.get("KILN_CONFIG"):
        if not os.path.exists(named):
            raise BadInput("site.missing", f"KILN_CONFIG names {named}, which does not exist", "Correct or unset it.")
        return Path(named).absolute()
    config = home.user_folder("XDG_CONFIG_HOME", ".config")
    candidates = (Path.cwd() / "kiln.toml", config / "kiln" / "kiln.toml")
    return next((path for path in candidates if os.path.isfile(path)), None)
