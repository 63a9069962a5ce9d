"""Image references, spelt out in full so that every engine reads them alike."""

from __future__ import annotations

import re
from typing import NamedTuple

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<registry>localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    rf"(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> Reference:
        match = _REFERENCE.fullmatch(text)
        if match is None:
            raise ValueError(f"{text!r} is not an image reference")
        registry, repository = match["registry"] or "docker.io", match["repository"]
        if registry == "docker.io" and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, match["tag"] or (None if match["digest"] else "latest"), match["digest"])

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @staticmethod
    def has_host(text: str) -> bool:
        """Whether a valid name starts with a registry. Podman calls its own images localhost/."""
        registry = Reference.parse(text).registry
        return text.startswith(f"{registry}/") and registry != "localhost"

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")
