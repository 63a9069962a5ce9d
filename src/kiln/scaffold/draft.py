"""What has been found out for the stack so far."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class NotCarried(Exception):
    """Says what to do about a part of the Dockerfile that has no place in the stack."""


class Remark(NamedTuple):
    subject: str
    advice: str
    line: int | None = None  # of the Dockerfile


@dataclass
class Installs:
    requirements: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    projects: list[Path] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)  # never written: they only tell the vendor

    def __bool__(self) -> bool:
        return bool(self.requirements or self.files or self.projects)

    def add(self, other: "Installs") -> None:
        for name, entries in vars(other).items():
            setattr(self, name, list(dict.fromkeys([*getattr(self, name), *entries])))


@dataclass
class Draft:
    """Paths on the host are absolute."""

    base: str = ""
    base_line: int | None = None
    apt: list[str] = field(default_factory=list)
    installs: Installs = field(default_factory=Installs)
    env: dict[str, str] = field(default_factory=dict)
    paths: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    steps: list[list[str]] = field(default_factory=list)
    user: str | None = None
    workdir: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    ports: list[int | str] = field(default_factory=list)
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    health: str | None = None
    health_port: int | None = None
    remarks: list[Remark] = field(default_factory=list)
