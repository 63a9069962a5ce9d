"""Runners for `kiln`, and the engines that one test run shares between its workers.

KILN_TEST_DOCKER_HOST and KILN_TEST_HOME name a daemon and a home to keep from run to run.
"""

import compileall
import os
import signal
import tempfile
from pathlib import Path

import pytest

from support import dockerd
from support.runner import CHECKOUT, Kiln

pytest_plugins = [f"support.fixtures.{name}" for name in ("hosts", "indexes", "rehearsal", "shipping", "toy_stack")]

_RUN_FOLDER = "KILN_TEST_RUN"


def _is_worker(config):
    return hasattr(config, "workerinput")


def pytest_configure(config):
    # A shell starts background jobs with SIGINT ignored, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not _is_worker(config):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinds, so that no daemon or image is left
        # Under /tmp, since sockets are made there and their paths must be short.
        os.environ[_RUN_FOLDER] = tempfile.mkdtemp(prefix="kiln-test-", dir="/tmp")
        # Under PYTHONDONTWRITEBYTECODE, each of the many kilns that the tests start would compile itself.
        compileall.compile_dir(CHECKOUT / "src", quiet=2)


def pytest_unconfigure(config):
    if not _is_worker(config):
        folder = Path(os.environ.pop(_RUN_FOLDER))
        dockerd.stop(folder / "docker")
        dockerd.remove_tree(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "embedded_lab"} & set(item.fixturenames):
            item.add_marker(pytest.mark.engine)


@pytest.fixture(scope="session")
def run_folder():
    """Shared by all workers, and removed at the end."""
    return Path(os.environ[_RUN_FOLDER])


@pytest.fixture
def kiln(tmp_path):
    """A runner with a throw-away home, for which no engine answers."""
    nowhere = f"unix://{tmp_path}/no-engine.sock"
    return Kiln.at(tmp_path / "home", tmp_path, KILN_ENGINE="docker", DOCKER_HOST=nowhere)


@pytest.fixture(scope="session")
def embedded_lab(run_folder):
    """A runner on the embedded Podman, in a home of its own."""
    return Kiln.at(run_folder / "embedded", run_folder, KILN_ENGINE="embedded")


@pytest.fixture(scope="session")
def lab(run_folder, request):
    """A runner on the run's main engine: a private Docker where one can start, else the embedded Podman."""
    address = os.environ.get("KILN_TEST_DOCKER_HOST")
    if not address and not dockerd.possible():
        return request.getfixturevalue("embedded_lab")
    home = os.environ.get("KILN_TEST_HOME") or run_folder / "home"
    return Kiln.at(home, run_folder, DOCKER_HOST=address or dockerd.start(run_folder / "docker"))


@pytest.fixture(scope="session")
def cpu_image(lab):
    """What `kiln build cpu --json` printed. A second worker waits for the first, and finds it built."""
    return lab.json("build", "cpu").ok().json
