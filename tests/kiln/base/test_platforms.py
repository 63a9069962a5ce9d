"""Two platforms of one base on one engine. KILN_TEST_DOCKER_HOST runs these on another Docker and its image store."""

from types import SimpleNamespace

import pytest

from kiln.base import inspect, select
from kiln.formats.lockfile import Base
from kiln.registry import manifests
from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import Unavailable
from support import shipping, toys

pytestmark = pytest.mark.slow
NATIVE = platforms.native()
(FOREIGN,) = set(platforms.PLATFORMS) - {NATIVE}
ORDERS = pytest.mark.parametrize("order", [(NATIVE, FOREIGN), (FOREIGN, NATIVE)], ids=["native first", "foreign first"])


class Published:
    """A base in the registry, and not in the engine."""

    def __init__(self, images, served, folder):
        self.engine, self.name, self.folder = images.engine, f"{served.host}/kiln/cpu", folder
        self.configs, entries = {}, []
        for platform in platforms.PLATFORMS:
            toy = images.make(None, arch=platform.arch, runnable=False)
            shipping.engine_push(self.engine, toy, served)
            self.engine.api.remove_image(self.engine.image(toy.id).id, force=True)
            manifest = manifests.Manifest(served.request("GET", f"kiln/cpu/manifests/{toy.tag}").content)
            entries.append(manifest.descriptor | {"platform": {"os": "linux", "architecture": platform.arch}})
            self.configs[platform], self.single = toy.id, toy.tag
        self.index = manifests.of_fields(manifests.DOCKER_LIST, manifests=entries)
        headers = {"Content-Type": manifests.DOCKER_LIST}
        served.request("PUT", "kiln/cpu/manifests/both", data=self.index.data, headers=headers).raise_for_status()

    def stack(self, platform, tag="both"):
        file = toys.write(self.folder / "stack.toml", f'extends = "cpu"\nbase = "{self.name}:{tag}"')
        return load(str(file), platform=platform)

    def is_right(self, image, platform):
        """As a later step finds it: by its id."""
        again = self.engine.require_image(image.id)
        return (again.platform, self.engine.config_digest(again)) == (platform, self.configs[platform])

    def forget(self):
        for listed in self.engine.api.images(all=True):
            if self.name in str(listed["RepoDigests"]) + str(listed["RepoTags"]):
                self.engine.api.remove_image(listed["Id"], force=True)


@pytest.fixture(params=["lab", pytest.param("embedded_lab", marks=pytest.mark.heavy)])
def base(request, lab, plain, tmp_path, monkeypatch):
    # Running the foreign image would take an emulator.
    monkeypatch.setattr(inspect, "read", lambda engine, image, stack: Base("local", "2.36", os=image.platform.name))
    runner = shipping.at_site(request.getfixturevalue(request.param), plain, tmp_path / "site.toml")
    with shipping.engine_of(runner.using(KILN_BASE=None)) as engine:
        made = Published(shipping.Images(runner, engine), plain, tmp_path)
        yield made
        made.forget()


@ORDERS
def test_each_platform_is_locked_and_built_from_its_own_image(base, order):
    locks = {
        platform: select.describe(base.stack(platform), SimpleNamespace(engine=lambda: base.engine))
        for platform in order
    }
    assert [(lock.kind, lock.os) for lock in locks.values()] == [("registry", platform.name) for platform in order]
    for _ in ("on this engine", "on a new one"):
        got = {each: select.obtain(base.stack(each), locks[each], base.engine) for each in order}
        assert [base.is_right(got[platform], platform) for platform in order] == [True, True]
        base.forget()


@ORDERS
def test_a_lock_that_names_the_index_gives_each_platform_and_then_needs_no_registry(base, plain, order):
    lock = Base("registry", "2.36", ref=f"{base.name}:both", digest=base.index.digest)
    got = {each: select.obtain(base.stack(each), lock, base.engine) for each in order}
    assert [base.is_right(got[platform], platform) for platform in order] == [True, True]
    (plain.folder / "storage").rename(plain.folder / "gone")
    assert [select.obtain(base.stack(each), lock, base.engine).id for each in order] == [got[each].id for each in order]


def test_a_base_that_lacks_the_platform_is_not_taken_for_it(base):
    with pytest.raises(Unavailable, match=r"has no image for|does not match|does not provide"):
        select.describe(base.stack(platforms.PLATFORMS[0], base.single), SimpleNamespace(engine=lambda: base.engine))
