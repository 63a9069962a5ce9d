"""What Podman is told so that SELinux lets it read mounts. No test host has SELinux to deny them."""

import pytest

from kiln.engine import command_line, container
from kiln.engine.base import BuildRequest
from kiln.engine.podman import Podman
from kiln.site.config import Site
from kiln.util import platforms
from support import toys
from support.engines import engine_of


def test_a_build_runs_unlabelled(embedded_lab, tmp_path):
    toys.write(tmp_path / "context/Dockerfile", "FROM scratch")
    request = BuildRequest(tmp_path / "context", platforms.native(), tmp_path / "log")
    with engine_of(embedded_lab) as engine, engine.building(request, tmp_path) as command:
        assert "--security-opt=label=disable" in command.words


def test_podman_takes_the_option_for_a_container_with_a_mount(embedded_shelf, embedded_lab, tmp_path):
    spec = container.Container(embedded_shelf.shell(), ["id"], host_config={"binds": [f"{tmp_path}:/models/a:ro"]})
    with engine_of(embedded_lab) as engine, container.created(engine, spec) as name:
        assert "label=disable" in engine.api.inspect_container(name)["HostConfig"]["SecurityOpt"]


@pytest.mark.parametrize(
    ("binds", "is_unlabelled"),
    [(["/a:/b:ro"], True), (["/a:/b:Z", "/c:/z"], True), ([], False), (["/a:/b:ro,z", "volume:/c"], False)],
)
def test_only_a_hosts_path_that_is_not_relabelled_needs_it(binds, is_unlabelled):
    config = Podman(None, "unix://", Site(), ["podman"]).with_readable_mounts({"binds": binds})
    words = command_line.words(["podman"], container.Container("image", ["id"], host_config=config))
    assert ("label=disable" in words) == is_unlabelled
