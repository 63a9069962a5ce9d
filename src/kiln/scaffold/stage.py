"""One stage of a Dockerfile, part of the way through."""

import posixpath
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from kiln.scaffold.draft import Draft, Remark


@dataclass
class Stage:
    context: Path
    ignore_file: Path | None  # in place of .dockerignore
    draft: Draft = field(default_factory=Draft)
    env: dict[str, str] = field(default_factory=dict)  # all that ENV set, carried or not
    args: dict[str, str] = field(default_factory=dict)
    line: int = 0

    @property
    def variables(self) -> dict[str, str]:
        return self.args | self.env

    def remark(self, subject: str, advice: str) -> None:
        self.draft.remarks.append(Remark(subject, advice, self.line))

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.draft.workdir or "/", path)).lstrip("/")

    def on_host(self, path: str) -> Path | None:
        """The file or folder that was copied to this path in the image."""
        inside = PurePosixPath(self.absolute(path))
        for target, source in reversed(self.draft.files.items()):
            if inside.is_relative_to(target) and (found := source / inside.relative_to(target)).exists():
                return found
        return None
