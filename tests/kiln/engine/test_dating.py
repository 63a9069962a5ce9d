"""An image that is given its lock's date keeps its settings."""

import json

import pytest

from kiln.engine import archive, build, dating
from kiln.engine.base import BuildRequest
from kiln.util import platforms
from support import toys
from support.engines import engine_of

DOCKERFILE = """FROM scratch
COPY Dockerfile /
STOPSIGNAL SIGINT
HEALTHCHECK --interval=5s --start-period=900s CMD ["/health", "8000"]
"""


@pytest.mark.slow
def test_podman_keeps_the_health_check_that_its_docker_api_does_not_show(embedded_lab, tmp_path):
    context = toys.write(tmp_path / "context/Dockerfile", DOCKERFILE).parent
    with engine_of(embedded_lab) as engine:
        built = build.build(engine, BuildRequest(context, platforms.native(), tmp_path / "log"), "build")
        dated = dating.set_created(engine, built, "2026-01-02")
        ((config, _),) = archive.export(engine, [dated], lambda file: file.read())
        for image in (dated, built):
            engine.remove_image(image.id)
    saved = json.loads(config)
    health = saved["config"]["Healthcheck"]
    assert (saved["created"], saved["config"]["StopSignal"]) == ("2026-01-02T00:00:00Z", "SIGINT")
    assert (health["Test"], health["StartPeriod"]) == (["CMD", "/health", "8000"], 900 * 10**9)
