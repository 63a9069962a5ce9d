"""The labels that kiln puts on images, and the tags that follow from them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from kiln.formats.references import Reference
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
    own_repository: str | None = None  # the stack's `image.repository`

    @classmethod
    def of_labels(cls, labels: Mapping[str, str], image: str) -> Names:
        vendor, name, chip = words = [labels.get(f"{LABEL}.{key}", "") for key in ("vendor", "name", "chip")]
        own = labels.get(f"{LABEL}.repository") or None
        if not all(re.fullmatch(r"\w[\w.-]*", word, re.ASCII) for word in words) or (own and not is_repository(own)):
            raise BadInput("image.foreign", f"{image} was not built by kiln", "Name an image from `kiln build`.")
        return cls(vendor, name, chip, own)

    @property
    def repository(self) -> str:
        return self.own_repository or f"{NAMESPACE}/{self.vendor}"

    @property
    def _stem(self) -> str:
        """A repository of the user's holds the images of several vendors."""
        return f"{self.vendor}-" * bool(self.own_repository) + f"{self.name}-{self.chip}"

    def immutable(self, digest: str) -> str:
        return f"{self._stem}-{digest.removeprefix('sha256:')[:12]}"

    def alias(self, verdict: str) -> str:
        return self._stem + ("" if verdict == "verified" else "-candidate")


def is_repository(text: str) -> bool:
    try:
        return Reference.parse(f"{text}:tag").tag == "tag" and not text.startswith(f"{CACHE_REPOSITORY}/")
    except ValueError:
        return False
