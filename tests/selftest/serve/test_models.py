"""How a model reaches a container, and how `kiln run --model` starts the stack's server."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kiln.engine import container
from kiln.host import models, run_options
from kiln.util.errors import BadInput
from support import toys
from support.model_hub import Hub
from support.runner import CLOSED
from support.small_images import Shelf, engine_of, labels
from support.toys import write

SERVE = {"command": ["sh", "-c", 'cat "$0/config.json"; echo " $0 $1 $2"', "{model}", "{host}", "{port}"]}


@pytest.fixture(scope="module")
def image(lab):
    manifest = toys.manifest(serve=SERVE | {"key-of-a-later-release": 1})
    with Shelf(lab) as shelf:
        yield shelf.shell(*labels("cpu", "generic"), files={"/opt/kiln/manifest.json": manifest})


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "tiny/config.json", "{}").parent


def test_what_is_no_folder_is_refused(folder):
    for given, said in [(folder / "config.json", "is a file"), (folder / "typo", "there is no")]:
        with pytest.raises(BadInput, match=said):
            models.mount(str(given), remote=False)


@pytest.mark.slow
def test_a_named_model_comes_through_the_store_once_and_serves_without_the_hub(tmp_path):
    def mount(**more):
        code = "from kiln.host import models; print(models.mount('team/toy', remote=False).binds[0])"
        env = {**os.environ, **hub.env(tmp_path / "hf"), "KILN_HOME": tmp_path / "home", **more}
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    with Hub() as hub:
        hub.commit({"config.json": "{}", "dense/model.safetensors": "weights"})
        assert "cannot fetch the model team/toy" in mount(HF_ENDPOINT=f"http://{CLOSED}").stderr
        bind = mount().stdout
        assert mount().stdout == mount(HF_ENDPOINT=f"http://{CLOSED}").stdout == bind
        assert len(hub.downloads) == 2
    weights = Path(bind.removesuffix(":/models/team/toy:ro\n"), "dense/model.safetensors")
    assert weights.read_text() == "weights" and any(map(weights.samefile, tmp_path.glob("home/store/*/*")))


@pytest.mark.parametrize(
    ("words", "listening"),
    [([], "127.0.0.1 8000"), (["-p", "9000:8000"], "0.0.0.0 9000"), (["-p", "127.0.0.1:9000:8000"], "127.0.0.1 9000")],
)
def test_on_the_hosts_network_the_server_itself_listens_where_asked(lab, image, folder, words, listening):
    assert lab("run", image, "--model", folder, "--network", "host", *words).ok().stdout == f"{{}} tiny {listening}\n"


def test_on_a_bridge_the_server_is_published_on_loopback_only(lab, image, folder):
    line = lab("run", image, "--model", folder, "--network", "bridge", "--dry-run").ok().stdout
    assert "-p 127.0.0.1:8000:8000 " in line
    assert line.endswith(" tiny 0.0.0.0 8000\n")


def test_the_engine_takes_published_ports(lab, image):
    ports = {"port_bindings": run_options.bindings([run_options.port("127.0.0.1:9000:8000")])}
    with (
        engine_of(lab) as engine,
        container.created(engine, container.Container(image, ["id"], "bridge", host_config=ports)) as made,
    ):
        details = engine.api.inspect_container(made)
    assert details["HostConfig"]["PortBindings"] == {"8000/tcp": [{"HostIp": "127.0.0.1", "HostPort": "9000"}]}
    assert "8000/tcp" in details["Config"]["ExposedPorts"]


def test_a_model_is_read_only_and_a_command_may_name_it(lab, image, folder):
    run = lab("run", image, "--model", folder, "-w", "/bin", "--", "sh", "-c", "echo {model}; echo > {model}/x")
    assert (run.stdout, "Read-only" in run.stderr) == ("/models/tiny\n", True)
