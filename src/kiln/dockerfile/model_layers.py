"""Dividing baked models into layers that registries take, and that a node downloads side by side."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from kiln.formats.lockfile import Model, ModelFile

_LEAST_FULL = 2**30
_MOST_LAYERS = 40  # of all models together. Docker takes 125 in an image
REGISTRY_LIMIT = 10**10  # of one layer, at ghcr.io


class Layer(NamedTuple):
    folder: str  # in the build context
    target: str
    files: list[ModelFile]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.files)


def of(models: list[Model]) -> list[Layer]:
    baked = [model for model in models if model.baked]
    full = max(_LEAST_FULL, sum(each.size for model in baked for each in model.files) // _MOST_LAYERS)
    return [
        Layer(
            f"models/{model.name}/{number}",
            posixpath.dirname(model.location) if model.is_file else model.location,
            files,
        )
        for model in baked
        for number, files in enumerate(_groups(model.files, full))
    ]


def _groups(files: list[ModelFile], full: int) -> Iterator[list[ModelFile]]:
    """A large file lies alone, so that an edit to a config beside it leaves its layer as it is."""
    group, size = [], 0
    for file in sorted(files, key=lambda each: (each.size < full, each.path)):
        group.append(file)
        if (size := size + file.size) >= full:
            yield group
            group, size = [], 0
    if group:
        yield group
