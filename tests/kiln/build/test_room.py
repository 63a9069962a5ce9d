from types import SimpleNamespace

import pytest

from kiln.build import room
from kiln.engine import image_cache
from kiln.util.errors import Unavailable
from support.every_kind import model


def test_a_new_baked_model_must_fit_twice_on_the_engines_disk(small_disk, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    engine = SimpleNamespace(identity="here", info={"DockerRootDir": str(small_disk)}, has_local_socket=True)
    large = model("m", ("weights", 5_000_000))
    room.require_for([model("m", ("weights", 3_000_000)), model("n", ("other", 10**9), baked=False)], engine)
    with pytest.raises(Unavailable, match=f"baking the models needs 10.* under {small_disk}"):
        room.require_for([large], engine)
    image_cache.record(engine, SimpleNamespace(id="sha256:1"), blobs=[large.files[0].sha256])
    room.require_for([large], engine)
