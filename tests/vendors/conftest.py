import pytest
from vendors import stage as stages

from support import registry
from support.index import Index


@pytest.fixture(scope="session")
def os_stage(lab):
    return stages.os_stage(lab)


@pytest.fixture(scope="session")
def stage(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage")
    with registry.serve(folder / "registry") as images, Index(folder / "index") as index:
        yield stages.Stage.set_up(lab, folder, images, index)
