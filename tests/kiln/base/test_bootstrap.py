"""Debian from its archive. The `os_stage` fixture bootstraps it for real."""

import pytest

from kiln.base import debian
from kiln.lock import freshness
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import Refused
from support import toys
from support.debian_mirror import DebianMirror
from support.index import Index
from support.runner import CLOSED


@pytest.mark.slow
def test_an_archive_is_trusted_only_as_debian_signed_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    bookworm, platform = load("cpu").base.bootstrap, platforms.native()
    with DebianMirror(tmp_path / "mirror", login="me:hunter2") as mirror:
        url = f"http://me:hunter2@{mirror.address}/debian"
        assert {"apt", "dpkg", "libc6"} <= {*debian.Archive(url, bookworm, platform, Site()).minimal_system()}
        mirror.edit = lambda path, body: body.replace(b"Label: Debian", b"Label: Debjan")
        with pytest.raises(Refused, match="none of Debian's release keys"):
            debian.Archive(url, bookworm, platform, Site())


def test_with_no_registry_a_lock_and_a_build_both_turn_to_the_archive(own_docker, toy_stack, tmp_path):
    (_, kiln), stack = own_docker, toy_stack()
    with Index(tmp_path / "empty") as archive:
        site = f'images."docker.io" = "{CLOSED}"\napt.debian = "http://{archive.address}/debian"'
        kiln = kiln.using(KILN_BASE=None, KILN_CONFIG=toys.write(tmp_path / "site.toml", site))
        for run in (kiln("lock", stack).ok(), kiln("build", stack)):
            assert "Debian is bootstrapped from its archive" in run.stderr
    assert freshness.locked_target(load(str(stack))).base.kind == "bootstrap"
    assert [path for path, _ in archive.requests] == ["/debian/dists/bookworm/InRelease"] * 2  # once for each
