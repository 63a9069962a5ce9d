import pytest
from msgspec.structs import replace

from kiln.formats.lockfile import Base, Os, Target
from kiln.inputs import kinds
from kiln.sandbox import source_wheel
from kiln.stack.load import load
from support import every_kind, toys


@pytest.fixture
def stack(tmp_path):
    return lambda text="": load(
        str(toys.write(tmp_path / "mine.toml", f'extends = "cpu"\nbase = "example.com/a"\n{text}'))
    )


def test_a_source_is_built_again_when_its_build_could_see_a_change(stack):
    target, system = every_kind.TARGET, every_kind.TARGET.os

    def folder(text="", **changed):
        return source_wheel.describe(stack(text), replace(target, **changed), target.sources[0]).folder

    others = [
        folder('paths.CPATH = ["/opt/include"]'),
        folder('build.fork.env.A = "1"'),
        folder(os=replace(system, debs=[*system.debs, every_kind.deb("libyaml-dev", "os")])),
        folder(base=replace(target.base, digest=f"sha256:{'0' * 64}")),
        folder(tools=[]),
        folder(source_inputs=[]),
    ]
    assert len({folder(), *others}) == 1 + len(others)
    patched = [replace(each, version="1.0-2", sha256="0" * 64) for each in system.debs]
    assert folder() == folder('requirements = ["six"]\nenv.A = "1"', os=replace(system, debs=patched), models=[])


def test_python_is_locked_when_apt_no_longer_brings_it(stack):
    base = Base("registry", "2.35", os="ubuntu 22.04", pythons=["3.10"])
    before, after = stack('python = "3.12"\napt = ["python3.12"]'), stack('python = "3.12"')
    target = Target("linux/amd64", kinds.requests(before), base, os=Os(before.base.apt, "2026-01-01"))
    assert kinds.changes(before, target) == []
    assert kinds.changes(after, replace(target, os=Os(after.base.apt, "2026-01-01"))) == ["the source of Python"]
