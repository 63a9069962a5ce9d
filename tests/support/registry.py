"""A real image registry on loopback: CNCF Distribution, plain or with TLS and a password.
A proxy in front of it has the quirks of hosted ones.

The host's `docker-registry` is used if there is one. Otherwise the distribution's package is unpacked under
.cache/, which needs apt but not root.
"""

import base64
import fcntl
import json
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
import requests
import trustme

from kiln.util import processes

USER, PASSWORD = "shipper", "s3cret-w0rd"
_PASSWORD_HASH = "$2b$04$H8ixY2XspcKBE9GuRezRxuTFa5UP7Ju/qkSC9pzzuzc1aITbIOVzu"  # bcrypt at its cheapest
_LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_REPOSITORIES = "storage/docker/registry/v2/repositories"
_FRAMING = ("Transfer-Encoding", "Content-Length")
_CACHE = Path(__file__).parents[2] / ".cache" / "registry"
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


@dataclass(frozen=True)
class Registry:
    host: str  # 127.0.0.1:port
    folder: Path
    secure: bool

    @property
    def ca(self):
        return self.folder / "ca.pem"

    @property
    def env(self):
        """The variables of a user who has run `docker login`."""
        return {"DOCKER_CONFIG": str(self.folder / "docker")}

    @property
    def site(self):
        """The top-level line of kiln.toml with which kiln trusts this registry."""
        return f'ca_bundle = "{self.ca}"\n' if self.secure else f'insecure_registries = ["{self.host}"]\n'

    def request(self, method, path, **options):
        """One call of the registry's own API; `path` follows /v2/."""
        access = {"auth": (USER, PASSWORD), "verify": str(self.ca)} if self.secure else {}
        headers = {"Accept": ", ".join(_MANIFESTS), **options.pop("headers", {})}
        url = f"{'https' if self.secure else 'http'}://{self.host}/v2/{path}"
        return requests.request(method, url, headers=headers, timeout=60, **access, **options)

    def tags(self, repository):
        return sorted(self.request("GET", f"{repository}/tags/list").json().get("tags") or [])

    def digest(self, repository, tag):
        """None if there is no such tag."""
        return self.request("HEAD", f"{repository}/manifests/{tag}").headers.get("Docker-Content-Digest")

    def manifest(self, repository, reference):
        response = self.request("GET", f"{repository}/manifests/{reference}")
        response.raise_for_status()
        return response.json()

    def requests(self):
        """(method, path) of everything that it has been asked so far."""
        return re.findall(r'"(GET|HEAD|PUT|POST|PATCH|DELETE) (/v2/\S*) HTTP', (self.folder / "log").read_text())


@contextmanager
def serve(folder, *, secure=False):
    """Serve from `folder` for the length of the block. `secure` adds TLS with an authority of its own, and a login."""
    folder.mkdir(parents=True, exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        registry = Registry(f"127.0.0.1:{probe.getsockname()[1]}", folder, secure)
    (folder / "config.yml").write_text(json.dumps(_configure(registry)))
    command = [str(_program()), "serve", str(folder / "config.yml")]
    with (folder / "log").open("w") as log, processes.child(command, stdout=log, stderr=log) as process:
        deadline = time.monotonic() + 60
        while not _answers(registry):
            assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.02)
        yield registry


@dataclass(frozen=True)
class Quirks:
    """What hosted registries do, by their users' reports."""

    refused: tuple[str, ...] = ()  # the media types of manifests and configs that it does not take
    refusal: tuple[int, str] = (400, "MANIFEST_INVALID")
    absent: int = 404  # its answer for what it lacks...
    hidden: str = ""  # ...at these paths, or with none given, anywhere in a repository that does not exist
    denied: str | None = None  # paths that exist, and that this user may not read
    tokens: bool = False  # it wants a bearer token, which its own service gives for the password


@contextmanager
def behind(registry, quirks):
    """A plain registry as a proxy with these quirks shows it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
    server.registry, server.quirks = registry, quirks
    front = Registry(f"127.0.0.1:{server.server_port}", registry.folder, secure=False)
    logins = registry.folder / "docker" / "config.json"
    logins.write_text(json.dumps({"auths": {front.host: {"auth": _LOGIN}} if quirks.tokens else {}}))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield front
    finally:
        server.shutdown()
        server.server_close()


class _Proxy(BaseHTTPRequestHandler):
    default_request_version = "HTTP/1.0"  # with no status line in answer to TLS, containerd would not try HTTP

    def handle_any(self):
        quirks, body, given = self.server.quirks, self._body(), self.headers.get("Authorization")
        if self.path.startswith("/token"):
            return self._give_token(body) if given == f"Basic {_LOGIN}" else self._deny(401)
        if quirks.tokens and given != "Bearer a-token":
            return self._deny(401)
        is_read = self.command in ("GET", "HEAD")
        if is_read and quirks.denied and re.search(quirks.denied, self.path):
            return self._deny(403)
        if self.command == "PUT" and "/manifests/" in self.path:
            kinds = {self.headers["Content-Type"], json.loads(body).get("config", {}).get("mediaType")}
            if refused := kinds & set(quirks.refused):
                return self._error(*quirks.refusal, f"unknown manifest class for {refused.pop()}")
        with closing(HTTPConnection(self.server.registry.host)) as connection:
            headers = {name: ", ".join(self.headers.get_all(name)) for name in self.headers if name not in _FRAMING}
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            if is_read and answer.status == 404 != quirks.absent and self._is_hidden():
                return self._deny(quirks.absent)
            return self._send(answer.status, dict(answer.headers), answer.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        """Clients try TLS first."""

    def _give_token(self, form):
        """Quay makes a repository when it gives a token to push there."""
        for repository in re.findall(r"repository:([^:]+):[\w,]*push", unquote(self.path + form.decode())):
            (self.server.registry.folder / _REPOSITORIES / repository).mkdir(parents=True, exist_ok=True)
        self._send(200, {}, b'{"token": "a-token"}')

    def _is_hidden(self):
        if self.server.quirks.hidden:
            return re.search(self.server.quirks.hidden, self.path)
        repository = re.match(r"/v2/(.+)/(manifests|blobs|tags|referrers)/", self.path)[1]
        return not (self.server.registry.folder / _REPOSITORIES / repository).exists()

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def _deny(self, status):
        self._error(status, "UNAUTHORIZED" if status == 401 else "DENIED", "access to the resource is not authorized")

    def _error(self, status, code, message):
        headers = {"Content-Type": "application/json"}
        if status == 401 and self.server.quirks.tokens:
            headers["WWW-Authenticate"] = f'Bearer realm="http://{self.headers["Host"]}/token",service="tests"'
        self._send(status, headers, json.dumps({"errors": [{"code": code, "message": message}]}).encode())

    def _send(self, status, headers, body):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


def _configure(registry):
    folder, logins = registry.folder, {}
    settings = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": registry.host, "secret": "one-process"},
    }
    if registry.secure:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(registry.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_HASH}\n")
        settings["http"]["tls"] = {"certificate": str(folder / "server.pem"), "key": str(folder / "server.pem")}
        settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
        logins[registry.host] = {"auth": _LOGIN}
    (folder / "docker").mkdir(exist_ok=True)
    (folder / "docker" / "config.json").write_text(json.dumps({"auths": logins}))
    return settings


def _answers(registry):
    try:
        return registry.request("GET", "").ok
    except requests.ConnectionError:
        return False


def _program():
    if found := shutil.which("docker-registry"):
        return Path(found)
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_CACHE / "docker-registry").exists():
            _unpack_package()
    return _CACHE / "docker-registry"


def _unpack_package():
    if not shutil.which("apt-get"):
        pytest.skip("needs Distribution's registry on PATH as `docker-registry`, or apt to fetch it")
    with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:

        def run(*command):
            return subprocess.run(command, cwd=scratch, capture_output=True, text=True)

        if run("apt-get", "download", "docker-registry").returncode:  # the host's lists are absent or stale
            Path(scratch, "lists", "partial").mkdir(parents=True)
            apt = ("apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}")
            run(*apt, "update")
            fetched = run(*apt, "download", "docker-registry")
            assert fetched.returncode == 0, fetched.stderr
        run("dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), "root").check_returncode()
        Path(scratch, "root/usr/bin/docker-registry").rename(_CACHE / "docker-registry")
