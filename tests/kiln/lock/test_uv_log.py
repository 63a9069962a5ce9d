"""What kiln reads from the log of the real uv."""

import pytest

from kiln.engine.session import open_session
from kiln.resolver import uv
from kiln.resolver.wheel_tags import Interpreter
from kiln.util import platforms
from support import toys

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_release_with_no_wheel_is_told_from_a_package_with_none(world, tmp_path):
    folder = world.public.folder
    for name, version, requires in [
        ("App", "1", ["Some_Wheels[x]"]),
        ("App", "2", ["no-wheel"]),
        ("Some_Wheels", "1", []),
    ]:
        toys.wheel(folder, name, version, requires=requires)
    for file in ("no_wheel-1.tar.gz", "some_wheels-2.tar.gz"):
        toys.write(folder / file, "")
    given = toys.wheel(tmp_path, "given", "1")
    request = uv.ResolveInput(["app", f"given @ {given.as_uri()}"])

    with open_session() as session:
        attempt = uv.solve(request, Interpreter("3.11", platforms.native(), "2.36"), session.site, tmp_path)
    assert {name: each.version for name, each in attempt.answer().items()} == {
        "app": "1",
        "some-wheels": "1",
        "given": None,
    }
    assert (attempt.passed_over, attempt.stepped_over) == ({"no-wheel"}, {"no-wheel", "some-wheels"})
