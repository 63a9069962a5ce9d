"""A loopback registry, index and apt archive that hold a stand-in for a vendor's base, and a site that maps to them."""

import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from kiln.build import locking, stages
from kiln.engine import build as engine_build
from kiln.engine.base import BuildRequest
from kiln.engine.session import open_session
from kiln.engine.transfer import push
from kiln.stack.load import load
from kiln.store import layout, locked
from kiln.store.indexes import Sources
from kiln.util import platforms
from rehearsal import parts
from support import toys
from support.index import Index
from support.registry import Registry
from support.runner import Kiln


@contextmanager
def session_of(runner):
    """kiln's own library, in this process, on the runner's engine and home."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("KILN_HOME", "KILN_BASE", "KILN_CONFIG", "KILN_ENGINE", "DOCKER_HOST"):
            patch.setenv(name, runner.env[name]) if name in runner.env else patch.delenv(name, raising=False)
        with open_session() as session:
            yield session


def os_stage(runner, spec="cpu", platform=None):
    """The cpu stack's OS stage: Debian with Python and g++. Every stand-in base starts from it."""
    with session_of(runner) as session:
        stack = load(str(spec), platform=platform)
        return stages.prepare(stack, locking.ensure(stack, session), session.engine()).os_tag


def cpu_wheels(runner):
    """The real torch and what it requires, by name."""
    with session_of(runner) as session:
        stack = load("cpu")
        packages, sources = locking.ensure(stack, session).packages, Sources(stack, session.site)
        locked.fetch(locked.locate(packages, sources), sources)
        return {package.name: layout.path_of(package.sha256, package.file) for package in packages}


def build_image(runner, folder, tag, platform=None, **arguments):
    platform = platform or platforms.native()
    with session_of(runner) as session:
        request = BuildRequest(folder, platform, folder.with_suffix(".log"), None, tag, arguments)
        return engine_build.build(session.engine(), request, f"build {tag}")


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
            push(session.engine(), image, session.site.mirrored(load(str(stack)).base))
