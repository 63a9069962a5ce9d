"""kiln's own library, in this process, on a runner's engine and home."""

import os
from contextlib import contextmanager
from unittest import mock

from kiln.build import pipeline
from kiln.engine import build
from kiln.engine.base import BuildRequest
from kiln.engine.connect import connect
from kiln.engine.session import open_session
from kiln.inputs import debs, kinds
from kiln.lock.update import LockOptions, update
from kiln.sandbox import os_stage
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.store import layout
from kiln.util import platforms


def _as_run_by(runner):
    return mock.patch.dict(os.environ, runner.env, clear=True)


@contextmanager
def engine_of(runner):
    with _as_run_by(runner), connect(Site.load()) as engine:
        yield engine


@contextmanager
def session_of(runner):
    with _as_run_by(runner), open_session() as session:
        yield session


def build_image(runner, folder, tag, platform=None, *, network=False, **arguments):
    """Build the Dockerfile in `folder`."""
    request = BuildRequest(
        folder, platform or platforms.native(), folder.with_suffix(".log"), None, tag, arguments, network=network
    )
    with engine_of(runner) as engine:
        return build.build(engine, request, f"build {tag}")


def build_os_stage(runner, spec="cpu", platform=None):
    """The tag of a stack's OS stage."""
    with session_of(runner) as session:
        stack = load(str(spec), platform=platform)
        debs.fetch(stack, target := update(stack, session, LockOptions()), session)
        return os_stage.build(stack, target, session.engine()).reference


def fetch_wheels(runner, spec="cpu"):
    """Put a stack's wheels and tools in the store. Returns the paths of the wheels, by name."""
    with session_of(runner) as session:
        stack = load(str(spec))
        kinds.fetch_all(stack, target := update(stack, session, LockOptions()), session)
        return {package.name: layout.path_of(package.sha256, package.file) for package in target.packages}


def build_untested(session, stack, **options):
    """The image of a stack, with no self-test and no tag."""
    return pipeline.untested_image(stack, session, pipeline.Options(**options))


def copy_image(tag, source, destination):
    """From one runner's engine to another's."""
    with engine_of(source) as sender, engine_of(destination) as receiver:
        image = sender.require_image(tag)
        list(receiver.api.load_image(sender.api.get_image(image.id)))
        receiver.tag(sender.config_digest(image), tag)
