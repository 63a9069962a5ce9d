"""Runners for `kiln`, and the engines that one test run shares between its workers.

KILN_TEST_DOCKER_HOST and KILN_TEST_HOME name a daemon and a home to keep from run to run.
"""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from support import dockerd
from support.runner import NO_ENGINE, Kiln

_FIXTURES = ("compose", "toy_stack", "engines", "images", "indexes", "rehearsal", "shipping")
pytest_plugins = [f"support.fixtures.{name}" for name in _FIXTURES]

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
        # Or each of the many Pythons that the tests start would compile kiln and torch again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for name in ("MAKEFLAGS", "MAKELEVEL", "ARGS"):  # of `make test ARGS=...`, which a test's own make would take
            os.environ.pop(name, None)


def pytest_unconfigure(config):
    if not _is_worker(config):
        folder = Path(os.environ.pop(_RUN_FOLDER))
        dockerd.stop(folder / "docker")
        dockerd.remove_tree(folder)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"lab", "embedded_lab", "own_docker"} & set(item.fixturenames):
            item.add_marker(pytest.mark.engine)
        # The worker that builds it runs all that need it, so that no other waits.
        if "cpu_image" in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("cpu-image"))
    items.sort(key=_turn)


def _turn(item):
    """One worker starts on the cpu image, and the other on tests that need no engine, until the OS stage is built.

    Groups go before single tests, so that the workers end together.
    """
    needs_engine, in_group = (bool(item.get_closest_marker(name)) for name in ("engine", "xdist_group"))
    return "cpu_image" not in item.fixturenames, needs_engine, not in_group


@pytest.fixture(scope="session")
def run_folder():
    """Shared by all workers, and removed at the end."""
    return Path(os.environ[_RUN_FOLDER])


@pytest.fixture(autouse=True)
def no_ambient_cards(monkeypatch):
    for name in ("KILN_HOST_ROOT", "CUDA_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kiln(tmp_path):
    """A runner with a throw-away home, for which no engine answers. Its `lock` is given --no-debs."""
    nowhere = f"unix://{tmp_path}/{NO_ENGINE}"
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
