"""A loopback registry, index and apt archives that stand in for a vendor's, and a site that maps to them."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kiln.engine.transfer import push
from kiln.stack.load import load
from support import registry, toys
from support.engines import build_image, session_of
from support.index import Index
from support.runner import CLOSED, Kiln


@dataclass
class Stage:
    kiln: Kiln
    folder: Path
    index: Index

    def offer(self, *paths):
        """Wheels, and archives' folders."""
        for path in paths:
            with suppress(FileExistsError):
                (self.index.folder / path.name).symlink_to(path)

    def publish(self, folder, stack, platform=None, **arguments):
        """Build a stand-in and push it as the stack's base."""
        tag = f"localhost/kiln-stand-in:{folder.name}"
        image = build_image(self.kiln, folder, tag, platform, **arguments)
        with session_of(self.kiln) as session:
            push(session.engine(), image, session.site.mirrored(load(str(stack)).base.image))


@contextmanager
def set_up(kiln, folder):
    with registry.serve(folder / "registry") as images, Index(folder / "index") as index:
        site = f"""{images.site}
        [images]
        "registry.mthreads.com" = "{images.host}"
        "quay.io" = "{images.host}"
        [indexes]
        musa = "{index.url}"
        ascend = "{index.url}"
        pytorch-cpu = "{index.url}"
        [apt]
        ubuntu = "http://{index.address}/ubuntu"
        ubuntu2204 = "http://{index.address}/ubuntu2204"
        ubuntu-snapshot = "http://{index.address}/snapshot"
        debian-snapshot = "http://{CLOSED}"
        launchpad = "http://{CLOSED}"
        """
        yield Stage(kiln.using(KILN_CONFIG=toys.write(folder / "kiln.toml", site)), folder, index)
