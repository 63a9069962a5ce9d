"""One locked file, of any kind. Whatever lists, stores or compares a lock's files works on these."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Artifact:
    kind: Literal["wheel", "source", "conda", "deb", "model", "download"]
    name: str
    version: str
    file: str  # its name in the store
    sha256: str
    purl: str | None = None
    url: str | None = None  # where the stack named one
    commit: str | None = None
    scope: Literal["runtime", "build"] = "runtime"
    owner: str | None = None  # the source whose build uses it
    path: str | None = None  # in the image, for what is copied and not installed
    annotations: dict[str, str] = field(default_factory=dict)

    @property
    def release(self) -> str:
        return f"{self.version} at {self.commit[:12]}" if self.commit else self.version
