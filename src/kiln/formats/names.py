"""The labels that kiln puts on images, and the tags that follow from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from kiln.util.errors import BadInput

LABEL = "io.torchkiln"
HOME_LABEL = f"{LABEL}.home"  # on containers and build steps, so that `kiln clean` takes only this home's
CACHE_REPOSITORY = "kiln-cache"
NAMESPACE = "kiln"


class Names(NamedTuple):
    """The names of one stack on one chip."""

    vendor: str
    name: str
    chip: str

    @classmethod
    def of_labels(cls, labels: Mapping[str, str], image: str) -> Names:
        words = [labels.get(f"{LABEL}.{key}", "") for key in cls._fields]
        if not all(re.fullmatch(r"\w[\w.-]*", word, re.ASCII) for word in words):
            raise BadInput("image.foreign", f"{image} was not built by kiln", "Name an image from `kiln build`.")
        return cls(*words)

    @property
    def repository(self) -> str:
        return f"{NAMESPACE}/{self.vendor}"

    def immutable(self, digest: str) -> str:
        return f"{self.name}-{self.chip}-{digest.removeprefix('sha256:')[:12]}"

    def alias(self, verdict: str) -> str:
        return f"{self.name}-{self.chip}" + ("" if verdict == "verified" else "-candidate")
