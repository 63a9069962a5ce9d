import shutil
import tempfile
from pathlib import Path

import pytest

from support.toy_image import ToyImage, write_payload


@pytest.fixture(scope="session")
def make_image():
    """Toy images live under /tmp: pytest's own folders are closed to other users."""
    root = Path(tempfile.mkdtemp(prefix="kiln-toy-", dir="/tmp"))
    root.chmod(0o755)
    entry = write_payload(root / "payload")

    def make():
        folder = Path(tempfile.mkdtemp(dir=root))
        folder.chmod(0o755)
        return ToyImage(folder, entry)

    yield make
    shutil.rmtree(root)


@pytest.fixture
def image(make_image):
    return make_image()
