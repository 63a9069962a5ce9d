"""Engines that deny, are too old, die or are absent; the bootstrapped base; and cleaning."""

import io
import json
import os
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import docker.errors
import pytest
import trustme

from kiln.base import debian
from kiln.build import image_cache
from kiln.engine import build, embedded
from kiln.engine.base import BuildRequest
from kiln.engine.connect import connect
from kiln.engine.docker import Docker, unused_build_steps
from kiln.formats.lockfile import Base, Package, Target
from kiln.lock import freshness
from kiln.site.config import Site
from kiln.stack.load import load
from kiln.store import layout
from kiln.util import home, platforms
from kiln.util.errors import Refused, Unavailable
from support import dockerd, toys
from support.debian_mirror import DebianMirror
from support.runner import CLOSED, Kiln


@pytest.fixture
def socket_path(run_folder):
    return run_folder / f"{os.urandom(4).hex()}.sock"


def bound_by_permissions(kiln):
    dropping = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()
    return Kiln(kiln.env, kiln.cwd, (*dropping, *kiln.program))


def test_a_docker_that_denies_permission_is_reported_not_replaced(kiln, socket_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(socket_path))
        socket_path.chmod(0)
        env = {"KILN_ENGINE": None, "DOCKER_HOST": f"unix://{socket_path}"}
        run = bound_by_permissions(kiln).json("build", "cpu", env=env)
    assert (run.status, run.rules) == (3, ["engine.permission"])


class OldDocker(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"Version": "18.09.0", "ApiVersion": "1.39"})
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


@pytest.mark.parametrize(("trusted", "rule"), [(True, "engine.too-old"), (False, "engine.tls")])
def test_a_docker_behind_tls_is_judged_by_its_own_authority_and_not_the_sites(kiln, tmp_path, trusted, rule):
    daemons, sites, context = trustme.CA(), trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (daemons if trusted else sites).issue_cert("127.0.0.1").configure_cert(context)
    client = daemons.issue_cert("client")
    files = {"ca": daemons.cert_pem, "site": sites.cert_pem, "cert": client.cert_chain_pems[0]}
    for name, pem in {**files, "key": client.private_key_pem}.items():
        pem.write_to_path(tmp_path / f"{name}.pem")
    with socketserver.TCPServer(("127.0.0.1", 0), OldDocker) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{server.server_address[1]}", "DOCKER_TLS_VERIFY": 1}
        env |= {"DOCKER_CERT_PATH": tmp_path, "REQUESTS_CA_BUNDLE": tmp_path / "site.pem"}
        run = kiln.json("build", "cpu", env=env)
        server.shutdown()
    assert (run.status, run.rules) == (3, [rule])


def test_a_docker_too_old_to_build_is_reported_not_replaced(kiln, socket_path):
    with socketserver.UnixStreamServer(str(socket_path), OldDocker) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        run = kiln.json("build", "cpu", env={"KILN_ENGINE": None, "DOCKER_HOST": f"unix://{socket_path}"})
        server.shutdown()
    assert (run.status, run.rules) == (3, ["engine.too-old"])


def test_a_user_who_cannot_run_containers_gets_one_message_with_the_way_out(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(Unavailable, match="newuidmap") as caught, embedded.started(Site()):
        pass
    (finding,) = caught.value.findings
    assert "DOCKER_HOST" in finding.fix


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


def test_clean_removes_the_unlistable_folders_of_a_stopped_podman_build(kiln, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(kiln.home))
    left = toys.write(home.folder("podman", "scratch") / "buildah1/mnt/file", "")
    left.parent.chmod(0o100)
    bound_by_permissions(kiln)("clean", env={"KILN_ENGINE": "embedded", "DOCKER_HOST": None}).ok()
    assert not (kiln.home / "podman/scratch").exists()


@pytest.mark.slow
def test_an_archive_is_trusted_only_as_debian_signed_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_HOME", str(tmp_path / "home"))
    bookworm, platform = load("cpu").bootstrap, platforms.native()
    with DebianMirror(tmp_path / "mirror") as mirror:
        url = f"http://{mirror.address}/debian"
        assert {"apt", "dpkg", "libc6"} <= {*debian.Archive(url, bookworm, platform, Site()).minimal_system()}
        mirror.edit = lambda path, body: body.replace(b"Label: Debian", b"Label: Debjan")
        with pytest.raises(Refused, match="none of Debian's release keys"):
            debian.Archive(url, bookworm, platform, Site())


@pytest.fixture
def own_docker(run_folder, tmp_path):
    """A daemon that this test may kill, and a runner on it with an empty home."""
    if not dockerd.possible():
        pytest.skip("Docker cannot be started here")
    folder = run_folder / os.urandom(3).hex()
    yield folder, Kiln.at(tmp_path / "home", tmp_path, DOCKER_HOST=dockerd.start(folder))
    dockerd.stop(folder)
    dockerd.remove_tree(folder)


@pytest.mark.engine
def test_fallback_to_bootstrap_an_engine_that_dies_and_an_apt_mirror_that_is_down(own_docker, tmp_path):
    folder, kiln = own_docker
    site = toys.write(tmp_path / "site.toml", f'images."docker.io" = "{CLOSED}"\n')
    with kiln.popen("build", "cpu", "--json", "--verbose", env={"KILN_BASE": None, "KILN_CONFIG": site}) as process:
        assert "Debian is bootstrapped from its archive" in kiln.read_until(
            process, "installing the essential packages"
        )
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
        run = kiln.finish(process)
    assert (run.status, run.rules) == (3, ["engine.lost"])

    (folder / "pid").unlink()
    dockerd.remove_tree(folder / "exec")
    dockerd.start(folder)
    site.write_text(f'apt.debian-security = "http://{CLOSED}/debian-security"')
    run = kiln.json("build", "cpu", env={"KILN_CONFIG": site})
    assert "bootstrap Debian: done" in run.stderr
    assert (run.status, run.rules) == (3, ["apt.unreachable"])
    for package in (target := freshness.locked_target(load("cpu"))).packages + target.tools:
        toys.write(kiln.home / "store" / package.sha256 / package.file, "")  # they are looked for first
    offline = kiln.json("build", "cpu", "--offline")
    assert (offline.status, offline.rules) == (3, ["offline"])


@pytest.mark.engine
def test_an_engine_with_a_full_disk_is_explained_and_the_next_run_goes_on(own_docker, tmp_path):
    folder, kiln = own_docker
    dockerd.stop(folder)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder / "data"], check=True)
    dockerd.start(folder)
    run = kiln.json("build", "cpu")
    assert (run.status, run.rules, run.json["tags"]) == (3, ["disk.full"], [])
    assert "kiln clean" in run.stderr

    subprocess.run(["mount", "-o", "remount,size=2g", folder / "data"], check=True)
    with kiln.popen("build", "cpu") as process:
        kiln.read_until(process, "bootstrap Debian: done")
        process.terminate()


@pytest.mark.engine
def test_clean_frees_only_what_this_home_made_and_no_tag_needs(own_docker, monkeypatch):
    _, kiln = own_docker
    for name in ("KILN_HOME", "KILN_CONFIG", "DOCKER_HOST"):
        monkeypatch.setenv(name, kiln.env[name])
    monkeypatch.delenv("KILN_ENGINE", raising=False)

    with connect(Site()) as engine:

        def image(name, tag=None, parent="scratch", *, ours=True):
            dockerfile = f"FROM {parent}\nCOPY Dockerfile /{name}\n".encode()
            (*_, last) = engine.api.build(fileobj=io.BytesIO(dockerfile), tag=tag, rm=True, decode=True)
            made = engine.require_image(tag or last["stream"].split()[-1])
            wheel = Package(name, "1", f"{name}.whl", name.encode().hex().ljust(64, "0"), "public")
            if ours:
                toys.write(layout.path_of(wheel.sha256, wheel.file), "wheel")
                image_cache.record(
                    engine, made, target=Target("linux/amd64", {}, Base("local", "2.36"), packages=[wheel])
                )
            return made.id

        kept = [
            image("os", "kiln-cache/os:used"),
            image("tagged", "kiln/cpu:mine", "kiln-cache/os:used"),
            image("users", "users/app:1", ours=False),
            image("users_dangling", ours=False),
            image("other_homes", "kiln-cache/os:other", ours=False),
        ]
        garbage = [image("old_os", "kiln-cache/os:unused"), image("failed", parent="kiln-cache/os:used")]
        notes = [toys.write(kiln.home / name, "the user's") for name in ("notes", "logs/notes", "store/notes")]
        scratch = toys.write(home.folder("contexts") / "old", "")

        assert len(kiln.json("clean", "--dry-run").ok().json["images"]) == 2
        assert all(map(engine.image, garbage))
        kiln("clean").ok()
        assert all(map(engine.image, kept))
        assert not any(map(engine.image, garbage))
    assert sorted(path.name for path in layout.root().glob("*/*")) == ["os.whl", "tagged.whl"]
    assert all(note.exists() for note in notes)
    assert not scratch.exists()


@pytest.mark.parametrize(
    ("line", "rule", "status"),
    [
        ("#9 0.3 error: no such module", "build.failed", 1),
        ("ERROR: failed to solve: write /x: no space left on device", "disk.full", 3),
        ("#5 0.2 exec /bin/dash: exec format error", "platform.emulator", 3),
    ],
)
def test_a_failed_build_shows_its_last_lines_and_blames_the_right_party(tmp_path, line, rule, status):
    toys.write(tmp_path / "Dockerfile", "FROM scratch")
    error = build.failure(BuildRequest(tmp_path, platforms.native(), tmp_path / "log"), ["#1 DONE", line])
    assert (error.findings[0].rule, error.exit_status) == (rule, status)
    assert line in str(error)


def test_clean_takes_our_build_steps_with_the_copy_on_top_and_nobody_elses():
    ours, theirs = "mount / from exec python /mnt/kiln/installer/install.py", "mount / from exec pip install x"
    records = [
        {"ID": name, "Parent": parent, "Description": description, "Shared": name == "tagged"}
        for name, parent, description in [
            ("tagged", "", ours),
            ("run", "tagged", ours),
            ("copy", "run", "fileop target"),
            ("their-run", "tagged", theirs),
            ("their-copy", "their-run", "fileop target"),
        ]
    ]
    assert unused_build_steps(records) == ["run", "copy"]


@pytest.mark.parametrize(
    ("metadata", "known_as"),
    [
        ({"containerimage.digest": "sha256:c"}, "sha256:c"),  # 20.10
        ({"containerimage.digest": "sha256:m", "containerimage.config.digest": "sha256:c"}, "sha256:c"),
        ({"containerimage.digest": "sha256:m", "containerimage.config.digest": "sha256:c"}, "sha256:m"),  # containerd
    ],
)
def test_a_built_image_and_its_config_digest_are_found_in_either_of_dockers_stores(
    metadata, known_as, tmp_path, monkeypatch
):
    def inspect_image(name):
        if name != known_as:
            raise docker.errors.APIError("", explanation="no such reference")
        return {"Id": name, "GraphDriver": {"Data": {"UpperDir": "/x"} if name == "sha256:c" else None}}

    monkeypatch.setenv("KILN_HOME", str(tmp_path))
    engine = Docker(SimpleNamespace(inspect_image=inspect_image), "unix://", Site(), ["docker"])
    image = engine.require_image(engine.id_in(metadata))
    assert engine.config_digest(image) == "sha256:c"
