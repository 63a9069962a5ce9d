import pytest

from support.small_images import Shelf


@pytest.fixture(scope="module")
def shelf(lab):
    with Shelf(lab) as made:
        yield made


@pytest.fixture(scope="module")
def embedded_shelf(embedded_lab):
    with Shelf(embedded_lab) as made:
        yield made


@pytest.fixture(autouse=True)
def no_ambient_cards(monkeypatch):
    for name in ("KILN_HOST_ROOT", "CUDA_VISIBLE_DEVICES", "MUSA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
