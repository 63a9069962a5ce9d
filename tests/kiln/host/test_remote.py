"""An engine that is somewhere else. Here it is the lab's own, behind a script that stands in for ssh."""

import os
import sys

import pytest

from kiln.engine.abilities import Abilities
from kiln.host import hardware, probe
from kiln.host.machine import Folder
from kiln.host.remote import Remote
from kiln.stack import devices
from kiln.stack import vendor as vendors
from support import hosts
from support.engines import engine_of
from support.small_images import labels
from support.toys import write

pytestmark = pytest.mark.slow

# Does what `ssh HOST docker system dial-stdio` does, and opens no network connection.
SSH = """#!{python}
import os, socket, threading
engine = socket.socket(socket.AF_UNIX)
engine.connect({path!r})
def send():
    while data := os.read(0, 65536):
        engine.sendall(data)
    engine.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
while data := engine.recv(65536):
    os.write(1, data)
"""


@pytest.fixture
def far(lab, tmp_path):
    if "DOCKER_HOST" not in lab.env:
        pytest.skip("this lab has no daemon to reach")
    script = SSH.format(python=f"{sys.executable} -S", path=lab.env["DOCKER_HOST"].removeprefix("unix://"))
    write(tmp_path / "bin/ssh", script).chmod(0o755)
    return lab.using(DOCKER_HOST="ssh://node.invalid", PATH=f"{tmp_path}/bin:{os.environ['PATH']}")


def test_a_run_over_ssh_passes_input_and_status(far, shelf):
    image = shelf.shell(*labels("cpu", "generic"))
    run = far("run", image, "--", "sh", "-c", "cat; exit 6", input="there and back\n", timeout=120)
    assert (run.status, run.stdout) == (6, "there and back\n")
    assert not shelf.containers_of(image)


def test_mounts_are_that_machines(far, shelf):
    image = shelf.shell(*labels("cpu", "generic"))
    line = far("run", image, "-v", "/only/there:/data", "--dry-run", "--", "id").ok().stdout
    assert "-v /only/there:/data" in line
    for words in (["-v", ".:/data"], ["--model", "org/name"]):
        assert "another machine" in far("run", image, *words, "--", "id").stderr


def test_cards_are_looked_for_through_the_engine(far, lab):
    with engine_of(lab) as engine:
        assert isinstance(probe.of_engine(engine).machine, Folder)
    with engine_of(far) as engine:
        host = probe.of_engine(engine)
        assert isinstance(host.machine, Remote)
        assert host.cpu_flags == probe.local().cpu_flags != {}


def test_a_machine_looks_the_same_through_its_engine(lab, tmp_path):
    root = hosts.ascend(tmp_path / "with space", busy=[1])
    vendor, data = vendors.load("ascend"), devices.load("ascend")
    here = hardware.glance(Folder(root), vendor, data)
    with engine_of(lab) as engine:
        remote = Remote(engine, str(root))
        assert hardware.glance(remote, vendor, data) == here
        answer = remote.run(["/usr/local/bin/npu-smi", "info"], 30, ["/dev/null"])
        assert answer == Folder(root).run(["/usr/local/bin/npu-smi", "info"], 30, [])
        hosts.tool(root, "hung", "sleep 600")
        assert remote.run(["/hung"], 0.5, []).status is None
    assert [card.state for card in hardware.examine(Folder(root), vendor, data, Abilities()).cards] == ["idle", "busy"]
