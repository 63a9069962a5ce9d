"""A tag is a claim: which ones a verdict earns."""

from __future__ import annotations

from typing import NamedTuple

from kiln import home
from kiln.engine.client import Engine, Image
from kiln.gate.reports import Report
from kiln.plan import LABEL


class Names(NamedTuple):
    """The names of one stack on one chip."""

    vendor: str
    name: str
    chip: str

    @classmethod
    def of(cls, image: Image) -> Names:
        return cls(*(image.labels[f"{LABEL}.{key}"] for key in cls._fields))

    @property
    def repository(self) -> str:
        return f"kiln/{self.vendor}"

    def immutable(self, digest: str) -> str:
        return f"{self.name}-{self.chip}-{digest.removeprefix('sha256:')[:12]}"

    def alias(self, verdict: str) -> str:
        return f"{self.name}-{self.chip}" + ("" if verdict == "verified" else "-candidate")

    def earned(self, report: Report) -> list[str]:
        """The immutable tag, then the alias; none unless the report is whole and passing."""
        if report["verdict"] not in ("verified", "candidate"):
            return []
        return [self.immutable(report["image"]), self.alias(report["verdict"])]


def apply(engine: Engine, image: Image, report: Report) -> list[str]:
    names = Names.of(image)
    tags = [f"{names.repository}:{tag}" for tag in names.earned(report)]
    with home.locked("aliases"):
        for tag in tags:
            if tag not in image.tags:
                engine.tag(image.id, tag)
    return tags
