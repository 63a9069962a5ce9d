"""What has been found out for the stack so far. Each stage of a Dockerfile has one."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

SECRET_ADVICE = "It looks like a secret. Give it when the container starts, and to the self-test in `test_secrets`."


class NotCarried(Exception):
    """Says what to do about a part of the Dockerfile that has no place in the stack."""


class Missing(NotCarried):
    """A part without which the stack is unlikely to work."""


class Remark(NamedTuple):
    subject: str
    advice: str
    stops: bool = False
    line: int = 0  # of the Dockerfile


@dataclass
class Installs:
    requirements: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    lock_extras: list[str] = field(default_factory=list)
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

    context: Path
    ignore_file: Path | None = None  # in place of .dockerignore
    line: int = 0  # the one being read
    variables: dict[str, str] = field(default_factory=dict)  # all that ARG and ENV set, carried or not
    base: str = ""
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
    command_is_inherited: bool = False
    health: str | None = None
    health_port: int | None = None
    remarks: list[Remark] = field(default_factory=list)

    def remark(self, subject: str, advice: str | NotCarried) -> None:
        self.remarks.append(Remark(subject, str(advice), isinstance(advice, Missing), self.line))

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir or "/", path)).lstrip("/")

    def on_host(self, path: str) -> Path | None:
        """The file or folder that was copied to this path in the image."""
        inside = PurePosixPath(self.absolute(path))
        for target, source in reversed(self.files.items()):
            if inside.is_relative_to(target) and (found := source / inside.relative_to(target)).exists():
                return found
        return None
