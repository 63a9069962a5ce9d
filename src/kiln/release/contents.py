"""What an image that kiln built holds, read from the image itself."""

import re
from dataclasses import dataclass

from kiln.base.system import OsPackage, os_packages, system_of
from kiln.engine.base import Engine, Image
from kiln.formats.lockfile import Target
from kiln.formats.manifest import MANIFEST_PATH
from kiln.host.image_needs import manifest_of
from kiln.stack.manifest import Manifest
from kiln.util.errors import BadInput


@dataclass(frozen=True)
class Contents:
    digest: str  # of the config
    created: str
    manifest: Manifest
    system: dict[str, str]  # os-release
    os_packages: list[OsPackage]

    @property
    def target(self) -> Target:
        return self.manifest.lock


def read(engine: Engine, image: Image) -> Contents:
    manifest = manifest_of(engine, image)
    if manifest is None:
        raise BadInput("image.foreign", f"{image.id} has no {MANIFEST_PATH}", "Name an image that kiln built.")
    return Contents(
        engine.config_digest(image),
        re.sub(r"\.\d+", "", image.details["Created"]),  # engines round the fraction differently
        manifest,
        system_of(engine, image),
        os_packages(engine, image),
    )


def python_packages(target: Target) -> dict[str, str]:
    return target.versions | {project.name: project.version for project in target.projects}
