"""A source is built wherever its image is: on another builder, and from a bundle on a Podman with no network."""

import os
import shutil

import pytest

from kiln.bundle import installer, save
from kiln.engine.transfer import push
from support import shipping
from support.engines import engine_of
from support.fixtures.toy_stack import on_base
from support.sources import Repository

pytestmark = pytest.mark.slow

PROJECT = {
    "pyproject.toml": """
build-system = { requires = ["flit-core"], build-backend = "flit_core.buildapi" }
project = { name = "made", version = "1.0", description = "" }
""",
    "made/__init__.py": "from made.cloned.answer import answer\n",
}
ANSWER = ("--", "python", "-c", "import made; print(made.answer)")


@pytest.fixture
def stack(images, plain, slim_base, toy_stack, tmp_path):
    """With a git requirement that no earlier run has built, and a patch to its input."""
    push(images.engine, images.engine.require_image(slim_base), base := f"{plain.host}/bases/slim:1")
    project, cloned = Repository(tmp_path / "git/made"), Repository(tmp_path / "git/cloned")
    project.commit(PROJECT | {"new": os.urandom(4).hex()})
    cloned.commit({"answer.py": "answer = 1\n", "README": ""})
    text = f"""
requirements = ["made @ {project.url}"]
build.made.inputs."made/cloned" = "{cloned.url}"
patches.made = ["a.patch"]
"""
    patch = "--- a/made/cloned/answer.py\n+++ b/made/cloned/answer.py\n@@ -1 +1 @@\n-answer = 1\n+answer = 2\n"
    return toy_stack(on_base(base) + text, {"a.patch": patch})


@pytest.mark.extended
def test_on_a_builder_and_from_a_bundle(stack, pusher, far_builder, lone_podman, plain, tmp_path, monkeypatch):
    user = pusher.using(PATH=shipping.path_with("oras", "docker-buildx"), **far_builder)
    built = user.json("build", stack, "--builder=far", f"--registry={plain.host}/kiln").ok().json
    assert user("run", built["image"], *ANSWER).ok().stdout == "2\n"

    monkeypatch.setattr(installer, "files", lambda *_: {})  # 220 MB
    with engine_of(user) as engine:
        save.save(engine, [built["image"]], tmp_path / "bundle.tar", with_inputs=True)
    shutil.rmtree(tmp_path / "git")
    lone_podman("load", tmp_path / "bundle.tar").ok()
    asked = plain.requests()
    again = lone_podman.json("build", stack, "--locked", "--offline").ok()
    assert "build made from source" in again.stderr
    assert lone_podman("run", again.json["image"], *ANSWER).ok().stdout == "2\n"
    assert plain.requests() == asked
