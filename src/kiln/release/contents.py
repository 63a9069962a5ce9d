"""What an image that kiln built holds, read from the image itself."""

import re
from dataclasses import dataclass
from typing import Any

from kiln.audit import filesystem
from kiln.audit.inventory import Inventory
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.manifest import MANIFEST_PATH
from kiln.host.image_needs import manifest_of
from kiln.release import sbom
from kiln.stack.manifest import Manifest
from kiln.util.errors import BadInput


@dataclass(frozen=True)
class Contents:
    digest: str  # of the config
    created: str
    manifest: Manifest
    inventory: Inventory

    @property
    def target(self) -> Target:
        return self.manifest.lock

    def sbom(self) -> dict[str, Any]:
        about = {"digest": self.digest, "created": self.created, "kiln": self.manifest.kiln}
        return sbom.document(self.manifest.stack.id, self.inventory, self.target.artifacts(), **about)


def read(engine: Engine, image: Image, inventory: Inventory | None = None) -> Contents:
    """Unless it is given the inventory, it reads through all of the image's files."""
    manifest = manifest_of(engine, image)
    if manifest is None:
        raise BadInput("image.foreign", f"{image.id} has no {MANIFEST_PATH}", "Name an image that kiln built.")
    return Contents(
        engine.config_digest(image),
        re.sub(r"\.\d+", "", image.details["Created"]),  # engines round the fraction differently
        manifest,
        inventory or filesystem.inventory_of(engine, image, manifest.lock),
    )
