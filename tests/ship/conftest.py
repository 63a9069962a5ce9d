import hashlib
import json

import pytest

from support import dockerd, registry, shipping, toys
from support.runner import Kiln


@pytest.fixture
def secure(tmp_path):
    with registry.serve(tmp_path / "secure", secure=True) as served:
        yield served


@pytest.fixture
def plain(tmp_path):
    with registry.serve(tmp_path / "plain") as served:
        yield served


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """The site's private and public key."""
    return shipping.key_pair(tmp_path_factory.mktemp("keys") / "site")


@pytest.fixture
def images(lab):
    with shipping.engine_of(lab) as engine:
        made = shipping.Images(lab, engine)
        yield made
        made.remove(engine)


@pytest.fixture(scope="session")
def second_docker(run_folder, worker_id):
    """The address and folder of a daemon that shares nothing with the lab's."""
    if not dockerd.possible():
        pytest.skip("a second Docker needs root")
    folder = run_folder / f"second-{worker_id}"
    yield dockerd.start(folder), folder
    dockerd.stop(folder)


@pytest.fixture
def node(second_docker, lab, tmp_path):
    """Another machine: the second daemon, with a home that has seen nothing."""
    return Kiln.at(tmp_path / "node", tmp_path, DOCKER_HOST=second_docker[0])


@pytest.fixture
def pusher(lab, plain, tmp_path):
    return shipping.at_site(lab, plain, tmp_path / "site.toml")


@pytest.fixture
def puller(node, plain, tmp_path):
    return shipping.at_site(node, plain, tmp_path / "node.toml")


@pytest.fixture
def far_builder(second_docker, tmp_path):
    """The settings under which buildx knows the second daemon's BuildKit as `far`."""
    meta = {"Name": "far", "Metadata": {}, "Endpoints": {"docker": {"Host": second_docker[0], "SkipTLSVerify": False}}}
    folder = tmp_path / "docker-config"
    toys.write(folder / "contexts/meta" / hashlib.sha256(b"far").hexdigest() / "meta.json", json.dumps(meta))
    return {"DOCKER_CONFIG": str(folder)}
