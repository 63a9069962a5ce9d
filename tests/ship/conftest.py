import hashlib
import json

import pytest

from kiln import render
from kiln.lock import model, state
from kiln.lock.model import Base, Lock, Package, Target
from kiln.stack.load import load
from support import dockerd, registry, shipping, toys
from support.runner import Kiln

# The shape of a real one, with nothing in it that needs Python or a compiler.
DOCKERFILE = """ARG BASE
ARG OS=os
FROM ${BASE} AS os
COPY os/ /os/
FROM ${OS} AS image
COPY wheels/ /wheels/
COPY record/ /opt/kiln/
"""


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


@pytest.fixture
def small_stack(images, plain, tmp_path, monkeypatch):
    """A stack and its locked target: one toy wheel, on a toy base in the registry."""
    base = images.make(None)
    shipping.engine_push(images.engine, base, plain)
    wheel = toys.wheel(tmp_path / "dist", images.name, "1.0")
    text = f'extends = "cpu"\nbase = "{plain.host}/{base.name}"\nwheels = ["dist"]'
    stack = load(str(toys.write(tmp_path / f"{images.name}.toml", text)))
    record = Base("registry", "2.36", ref=stack.base, digest=plain.digest(base.repository, base.tag))
    package = Package(images.name, "1.0", wheel.name, hashlib.sha256(wheel.read_bytes()).hexdigest(), "wheels", "user")
    target = Target(stack.platform.name, state.inputs_of(stack), record, packages=[package])
    model.write(stack.path.with_suffix(".lock"), Lock(model.FORMAT, [target]))
    monkeypatch.setattr(render, "dockerfile", lambda plan: DOCKERFILE)
    return stack, target
