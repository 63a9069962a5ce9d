"""Docker's two image stores. The tests' daemon has only the classic one, so its answers are played here."""

from types import SimpleNamespace

import docker.errors
import pytest

from kiln.engine.docker import Docker
from kiln.site.config import Site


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
