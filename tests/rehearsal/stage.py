"""A loopback registry, index and apt archive that hold a stand-in for a vendor's base, and a site that maps to them."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kiln.engine.transfer import push
from kiln.stack.load import load
from rehearsal import parts
from support import toys
from support.engines import build_image, session_of
from support.index import Index
from support.registry import Registry
from support.runner import Kiln


def context(folder, standin):
    return Path(shutil.copytree(parts.STANDINS / standin, folder, ignore=shutil.ignore_patterns("site")))


@dataclass
class Stage:
    kiln: Kiln
    folder: Path
    registry: Registry
    index: Index

    @classmethod
    def set_up(cls, lab, folder, registry, index):
        site = toys.write(
            folder / "kiln.toml",
            f"""{registry.site}
            [images]
            "registry.mthreads.com" = "{registry.host}"
            "quay.io" = "{registry.host}"
            [indexes]
            musa = "{index.url}"
            ascend = "{index.url}"
            pytorch-cpu = "{index.url}"
            [apt]
            ubuntu2204 = "http://{index.address}/apt"
            """,
        )
        return cls(lab.using(KILN_CONFIG=site), folder, registry, index)

    def offer(self, *wheels):
        for wheel in wheels:
            with suppress(FileExistsError):
                (self.index.folder / wheel.name).symlink_to(wheel)

    def publish(self, folder, stack, platform=None, **arguments):
        """Build a stand-in and push it as the stack's base."""
        tag = f"localhost/kiln-stand-in:{folder.name}"
        image = build_image(self.kiln, folder, tag, platform, **arguments)
        with session_of(self.kiln) as session:
            push(session.engine(), image, session.site.mirrored(load(str(stack)).base.image))
