"""The site's business: where bytes come from. Stacks and locks say only what they are."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kiln.formats.references import Reference
from kiln.site.schema import FORMAT, SiteFile
from kiln.util import toml
from kiln.util.errors import BadInput

if TYPE_CHECKING:
    import requests

    from kiln.site.pip_config import PythonIndexes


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
        toml.require_format(data, FORMAT, path)
        return cls(toml.convert(data, SiteFile, path), path, offline)

    @property
    def file_name(self) -> str:
        """The file to name in a fix."""
        return str(self.path or "kiln.toml")

    def location(self, value: str) -> str:
        """A URL from the file, with ${VARIABLES} filled in, or a folder as a file URL."""
        from kiln.site.urls import to_url

        return to_url(value, self.path.parent if self.path else Path.cwd(), self.file_name)

    def mirrored(self, image: str) -> str:
        """The image's name at this site. The longest mapped prefix wins."""
        full = str(Reference.parse(image))
        for prefix in sorted(self.settings.images, key=len, reverse=True):
            stem = prefix.rstrip("/")
            if full.startswith(stem) and full[len(stem) : len(stem) + 1] in "/:@":
                return self.settings.images[prefix].rstrip("/") + full[len(stem) :]
        return full

    def is_insecure(self, registry: str) -> bool:
        return registry in self.settings.insecure_registries

    @cached_property
    def python(self) -> PythonIndexes:
        from kiln.site import pip_config

        return pip_config.discover(self)

    @cached_property
    def ca_bundle(self) -> Path:
        from kiln.site import http

        return http.ca_bundle(self)

    @cached_property
    def session(self) -> requests.Session:
        from kiln.site import http

        return http.session(self)


def _find_file() -> Path | None:
    if named := os.environ.get("KILN_CONFIG"):
        if not os.path.exists(named):
            raise BadInput("site.missing", f"KILN_CONFIG names {named}, which does not exist", "Correct or unset it.")
        return Path(named).absolute()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    candidates = (Path.cwd() / "kiln.toml", config / "kiln" / "kiln.toml")
    return next((path for path in candidates if path.is_file()), None)
