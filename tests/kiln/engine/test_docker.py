"""Docker's buildx plugin, and the answers of newer daemons than the tests', which are played here."""

import shutil
from types import SimpleNamespace
from unittest import mock

import docker.errors
import pytest

from kiln.engine.docker import Docker, buildx
from kiln.site.config import Site
from support import shipping, toys
from support.engines import build_image, engine_of


@pytest.mark.parametrize(
    ("metadata", "known_as"),
    [
        ({"containerimage.digest": "sha256:c"}, "sha256:c"),  # 20.10
        ({"containerimage.digest": "sha256:m", "containerimage.config.digest": "sha256:c"}, "sha256:c"),
        ({"containerimage.digest": "sha256:m", "containerimage.config.digest": "sha256:c"}, "sha256:m"),  # containerd
    ],
)
def test_a_built_image_and_its_config_digest_are_found_in_either_of_dockers_stores(
    metadata, known_as, tmp_path, monkeypatch
):
    def inspect_image(name):
        if name != known_as:
            raise docker.errors.APIError("", explanation="no such reference")
        return {"Id": name, "GraphDriver": {"Data": {"UpperDir": "/x"} if name == "sha256:c" else None}}

    monkeypatch.setenv("KILN_HOME", str(tmp_path))
    engine = Docker(SimpleNamespace(inspect_image=inspect_image), "unix://", Site(), ["docker"])
    image = engine.require_image(engine.id_in(metadata))
    assert engine.config_digest(image) == "sha256:c"


# As moby's api/types/build/cache.go spells them.
RECORDS = [
    {"ID": "run", "Description": "mount / from exec sh /mnt/kiln/a", "Shared": False},
    {"ID": "copy", "Description": "fileop", "Shared": False, " Parents": ["run"]},
    {"ID": "theirs", "Description": "mount / from exec make", "Shared": False},
]


@pytest.mark.parametrize("usage", [{"BuildCache": RECORDS}, {"BuildCacheUsage": {"Items": RECORDS}}])
def test_the_build_cache_is_read_before_and_after_api_1_52(usage):
    api = mock.Mock(**{"get.return_value.json.return_value": usage})
    Docker(api, "unix://", Site(), ["docker"]).prune_build_cache()
    api.prune_builds.assert_called_once_with(filters={"id": "run|copy"}, all=True)


@pytest.fixture
def plugin(tmp_path):
    """Where Docker's client looks first for buildx, under DOCKER_CONFIG."""
    if not shutil.which("docker"):
        pytest.skip("needs Docker's client")
    (tmp_path / "cli-plugins").mkdir()
    return tmp_path / "cli-plugins/docker-buildx"


@pytest.mark.slow
def test_a_plugin_that_works_is_used(plugin, tmp_path, monkeypatch):
    plugin.symlink_to(shipping.helper("docker-buildx"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert buildx(Site()) == ["docker", "buildx"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.symlink_to("/nonexistent"),
        lambda path: path.touch(0o644),
        lambda path: toys.write(path, b"\x7fELF for another processor").chmod(0o755),
    ],
    ids=["dangling", "not-executable", "does-not-run"],
)
def test_a_docker_with_a_broken_plugin_builds(lab, plugin, tmp_path, damage):
    damage(plugin)
    user = lab.using(DOCKER_CONFIG=tmp_path, PATH=f"{plugin.parent}:{lab.env['PATH']}")
    folder = toys.write(tmp_path / "context/Dockerfile", "FROM scratch\nCOPY Dockerfile /\n").parent
    image = build_image(user, folder, None)
    assert len(image.layers) == 1
    with engine_of(lab) as engine:
        engine.remove_image(image.id)
