from pathlib import Path

import pytest


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name)
def release(request):
    """The folder of what one release made."""
    return request.param
