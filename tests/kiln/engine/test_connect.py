"""Engines that deny permission, are too old, or are behind TLS."""

import json
import os
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler

import pytest
import trustme

from support.runner import bound_by_permissions


@pytest.fixture
def socket_path(run_folder):
    return run_folder / f"{os.urandom(4).hex()}.sock"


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
