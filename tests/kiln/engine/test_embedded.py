"""The private Podman: what stops it, and what it leaves behind."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from kiln.engine import embedded
from kiln.site import tools
from kiln.site.config import Site
from kiln.util.errors import Unavailable
from support import toys
from support.runner import CLOSED, Kiln


def test_a_user_who_cannot_run_containers_gets_one_message_with_the_way_out(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(Unavailable, match="newuidmap") as caught, embedded.started(Site()):
        pass
    (finding,) = caught.value.findings
    assert "DOCKER_HOST" in finding.fix


@pytest.mark.parametrize(("switch", "advice"), [("1", "apt install podman"), ("0", "/etc/subuid")])
def test_where_apparmor_stops_the_private_podman_the_systems_own_is_advised(monkeypatch, tmp_path, switch, advice):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(embedded, "APPARMOR_SWITCH", toys.write(tmp_path / "switch", f"{switch}\n"))
    prefix = tools.prefix_of("podman")
    for name in (".complete", "etc/containers/policy.json", "bin/newuidmap"):
        toys.write(prefix / name, "").chmod(0o755)
    toys.write(prefix / "bin/podman", "#!/bin/sh\necho 'failed to reexec: Permission denied' >&2; exit 1").chmod(0o755)
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    with pytest.raises(Unavailable, match="Permission denied") as caught, embedded.started(Site()):
        pass
    assert advice in caught.value.findings[0].fix


def test_an_unreachable_conda_mirror_is_named(kiln, tmp_path):
    config = toys.write(tmp_path / "site.toml", f'conda_forge = "http://{CLOSED}/conda-forge"')
    run = kiln.json("build", "cpu", env={"KILN_ENGINE": "embedded", "KILN_CONFIG": config})
    assert (run.status, run.rules) == (3, ["tools.install"])
    assert "conda_forge" in run.stderr


def test_the_embedded_engine_leaves_no_process_behind(embedded_lab):
    mark = os.urandom(8).hex()
    run = embedded_lab.json("test", "no-such-image", env={"KILN_TEST_MARK": mark})
    assert (run.status, run.rules) == (2, ["image.unknown"])

    def marked(process):
        try:
            return mark.encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    assert [process for process in Path("/proc").glob("[0-9]*") if marked(process)] == []


def test_the_embedded_engine_keeps_and_ends_its_own_namespace_for_a_user_who_is_not_root(embedded_lab, kiln, tmp_path):
    as_user = ("unshare", "--user", "--map-user=4321", "--map-group=4321") if os.geteuid() == 0 else ()
    if as_user and subprocess.run([*as_user, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    embedded_lab("test", "no-such-image")  # installs Podman
    kiln.home.mkdir()
    (kiln.home / "tools").symlink_to(embedded_lab.home / "tools")
    # A user with no range in /etc/subuid gets one id, and Podman then never calls this.
    toys.write(tmp_path / "bin/newuidmap", "").chmod(0o755)
    env = {"KILN_ENGINE": "embedded", "XDG_RUNTIME_DIR": None, "PATH": f"{kiln.env['PATH']}:{tmp_path}/bin"}
    user = Kiln(kiln.env, kiln.cwd, (*as_user, *kiln.program)).using(**env, TMPDIR=tmp_path, HOME=tmp_path)
    assert user.json("test", "no-such-image").rules == ["image.unknown"]

    # In one command, since Podman cannot rejoin a namespace that was made under another `unshare`.
    podman_then_kiln = 'TMPDIR=$PWD bin/podman images --quiet && cp $(find podman/run -name pause.pid) pid && "$@"'
    both = Kiln(user.env, kiln.home, (*as_user, "sh", "-c", podman_then_kiln, "sh", *kiln.program))
    assert both.json("test", "no-such-image").rules == ["image.unknown"]
    assert not any(kiln.home.glob("podman/run/**/pause.pid"))
    pause = int((kiln.home / "pid").read_text())
    with suppress(FileNotFoundError, ProcessLookupError):  # until it is reaped, it stays with no command line
        assert Path(f"/proc/{pause}/cmdline").read_bytes() == b""
