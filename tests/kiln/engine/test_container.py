import io
import tarfile

import pytest

from kiln.engine import container


@pytest.mark.parametrize("size", [0, 1, 512, 20_000])
def test_files_are_sent_with_nothing_after_the_end_of_their_archive(size):
    """Podman stops reading there (Buildah's issue 6573)."""
    sent = container._archive({"/probe": b"\0" * size})
    with tarfile.open(fileobj=io.BytesIO(sent)) as archive:
        assert archive.extractfile("probe").read() == b"\0" * size
        assert sent[archive.offset :] == b"\0" * 1024
