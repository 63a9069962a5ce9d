import subprocess

import pytest

from kiln.lock import model
from support import toys
from support.index import Index

TOY_STACK = """
extends = "cpu"
{top}
[pins]
torch = "2.13.1"
{tables}
"""


class World:
    """A site with two loopback indexes of toy wheels: the vendor's, and a public one with a newer torch."""

    def __init__(self, kiln, folder, vendor, public):
        self.folder, self.vendor, self.public = folder, vendor, public
        self.site_file = folder / "site.toml"
        self.kiln = kiln.using(KILN_CONFIG=self.site_file, PIP_CONFIG_FILE="/dev/null", PIP_FIND_LINKS=None)
        self.configure()
        toys.wheel(vendor.folder, "torch", "2.13.1", {"torch/__init__.py": "build = 'vendor'"}, ["filelock"])
        toys.wheel(public.folder, "torch", "2.13.1", {"torch/__init__.py": "build = 'public'"})
        toys.wheel(public.folder, "torch", "2.14.0")
        for name, version in {"numpy": "2.0", "filelock": "3.0", "pip": "25.0", "cmake": "4.0", "ninja": "1.0"}.items():
            toys.wheel(public.folder, name, version)
        toys.wheel(public.folder, "uv", "1.0")

    def configure(self, top="", **indexes):
        addresses = {"pytorch-cpu": self.vendor.url, "public": self.public.url}
        addresses |= {name.replace("_", "-"): address for name, address in indexes.items()}
        lines = [f'{name} = "{address}"' for name, address in addresses.items() if address]
        toys.write(self.site_file, "\n".join([top, "[indexes]", *lines]))

    def stack(self, top="", tables=""):
        return toys.write(self.folder / "toy.toml", TOY_STACK.format(top=top, tables=tables))

    def lock(self, top="", tables="", *flags, **options):
        return self.kiln.json("lock", self.stack(top, tables), *flags, **options)

    @property
    def target(self):
        return model.read(self.folder / "toy.lock").targets[0]

    @property
    def locked(self):
        return {package.name: package for package in self.target.packages}


@pytest.fixture
def world(kiln, tmp_path):
    with Index(tmp_path / "vendor") as vendor, Index(tmp_path / "public") as public:
        yield World(kiln, tmp_path, vendor, public)


@pytest.fixture
def in_process(monkeypatch, world):
    """The world's settings for code that a test calls directly."""
    for name in ("KILN_HOME", "KILN_CONFIG", "KILN_BASE", "PIP_CONFIG_FILE"):
        monkeypatch.setenv(name, world.kiln.env[name])
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return world


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 8 MB."""
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
