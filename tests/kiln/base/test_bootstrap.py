"""Debian from its archive. The `os_stage` fixture bootstraps it for real."""

import pytest
from msgspec.structs import replace

from kiln.base import debian
from kiln.formats import lockfile
from kiln.formats.lockfile import Base, Os
from kiln.lock import location
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.util import platforms
from kiln.util.errors import Refused
from support import toys
from support.debian_mirror import DebianMirror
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


def test_with_no_registry_a_new_lock_turns_to_the_archive_and_a_locked_base_stays(own_docker, toy_stack, tmp_path):
    (_, kiln), stack = own_docker, toy_stack()
    kiln = kiln.using(
        KILN_BASE=None, KILN_CONFIG=toys.write(tmp_path / "site.toml", f'images."docker.io" = "{CLOSED}"')
    )
    assert "base.fallback" in kiln.json("lock", stack, "--no-debs").ok().notices
    target = location.locked_target(loaded := load(str(stack)))
    assert target.base.kind == "bootstrap"

    by_digest = Base("registry", "2.36", loaded.base.image, f"sha256:{'0' * 64}")
    target = replace(target, base=by_digest, os=Os(loaded.base.apt, "2026-01-01"))
    lockfile.write(stack.with_suffix(".lock"), lockfile.Lock(lockfile.FORMAT, [target]))
    run = kiln.json("build", stack)
    assert run.status == 3 and "KILN_BASE=bootstrap kiln lock" in run.stderr
    assert location.locked_target(loaded) == target
    kiln("lock", stack, "--no-debs", env={"KILN_BASE": "bootstrap"}).ok()
    assert location.locked_target(loaded).base.kind == "bootstrap"
