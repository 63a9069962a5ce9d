"""A step is built again when what it mounts has changed, on the embedded Podman and on the host's."""

import os
import re
import shutil

import pytest

from kiln.engine import build, container, mount_cache_keys
from kiln.engine.base import BuildRequest
from kiln.util import platforms
from support import small_images, toys
from support.engines import engine_of

DOCKERFILE = """FROM {base} AS shared
RUN --mount=type=bind,source=slow,target=/mnt/slow \\
    cat /mnt/slow/file /proc/sys/kernel/random/uuid > /slow
FROM shared AS side
RUN --mount=type=bind,source=side,target=/mnt/side \\
    ["/bin/sh", "-c", "cat /mnt/side/file > /side"]
FROM shared AS image
# RUN --mount=type=bind,source=absent,target=/mnt
RUN --mount=type=bind,source=fast,target=/mnt/fast \\
    --mount=type=bind,from=side,source=/side,target=/mnt/side \\
    cat /mnt/fast/file /mnt/side > /fast
"""


def write_context(folder, base="base", **contents):
    toys.write(folder / "Dockerfile", DOCKERFILE.format(base=base))
    for name in ("slow", "side", "fast"):
        toys.write(folder / name / "file", contents.get(name, "old") + "\n")
    return folder


@pytest.mark.parametrize(
    ("changed", "rekeyed"),
    [("fast", [False, False, True]), ("side", [False, True, True]), ("slow", [True, False, True])],
)
def test_a_cache_key_follows_its_mounts_and_the_stages_that_it_mounts(tmp_path, changed, rekeyed):
    old, new = (mount_cache_keys.add(write_context(tmp_path, **files), (4, 3)) for files in ({}, {changed: "new"}))
    pairs = zip(re.findall("KILN_MOUNTS.*", old), re.findall("KILN_MOUNTS.*", new), strict=True)
    assert [before != after for before, after in pairs] == rekeyed
    assert re.sub("ARG .*\n| # KILN_MOUNTS.*", "", new) == DOCKERFILE.format(base="base")


@pytest.mark.parametrize("kind", ["embedded", "podman"])
@pytest.mark.extended
def test_podman_takes_a_layer_from_its_cache_only_for_the_same_mounts(embedded_lab, tmp_path, kind):
    if kind == "podman" and not shutil.which("podman"):
        pytest.skip("this host has no Podman of its own")
    with engine_of(embedded_lab.using(KILN_ENGINE=kind)) as engine:
        base = small_images.shell(engine, f"localhost/kiln-test-{os.urandom(4).hex()}:latest")

        def built(**contents):
            folder = write_context(tmp_path / "context", base, **contents)
            image = build.build(engine, BuildRequest(folder, platforms.native(), tmp_path / "log"), "build")
            return container.capture(engine, container.Container(image.id, ["cat", "/slow", "/fast"])).stdout.split()

        try:
            _, once, *_ = built()
            assert built(side="new") == [b"old", once, b"old", b"new"]
            assert built(fast="new") == [b"old", once, b"new", b"old"]
            assert built(side="new", fast="new") == [b"old", once, b"new", b"new"]
            assert built() == [b"old", once, b"old", b"old"]
        finally:
            engine.api.remove_image(base, force=True)
