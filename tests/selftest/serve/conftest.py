import json
import socket
import sys

import pytest

SERVER = """import http.server, os, signal, sys, time
drain = lambda number: signal.signal(number, lambda *_: setattr(server, "is_stopping", True))
{prelude}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        {on_get}
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(404 if self.path.startswith("/v1/") else 200)
        self.end_headers()
        routes = b'{{"paths": {{"/": {{"get": 1}}, "/items/{{id}}": {{"post": 1}}, "/health": {{"get": 1}}}}}}'
        self.wfile.write({{"/health": b"", "/openapi.json": routes}}.get(self.path, b"42"))
        if self.path == "/die":
            os._exit(3)
    do_POST = do_GET
server = http.server.HTTPServer(("{host}", int(sys.argv[1])), Handler)
while not hasattr(server, "is_stopping"):
    server.handle_request()
"""
ASKS = """
import os
from urllib.request import urlopen
def test_answer():
    assert urlopen(os.environ["KILN_SERVE_URL"] + "{path}", {body!r}, {patience}).read() == b"{answer}"
"""


@pytest.fixture
def service(image):
    """An image that starts a small server, and has one test of it. Other keywords go into [serve]."""

    def service(
        *,
        prelude="",
        on_get="",
        host="0.0.0.0",
        path="/",
        body=None,
        patience=60,
        answer="42",
        model=None,
        program=None,
        **serve,
    ):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        program = program or image.write("server.py", SERVER.format(prelude=prelude, on_get=on_get, host=host))
        image.stack |= {
            "serve": {"default": True, "port": port, **serve},
            "starts": [sys.executable, "-S", str(program), str(port)],
        }
        if model:
            config = image.write("model/config.json", json.dumps({"architectures": [model]}))
            image.stack["models"] = {"it": str(config.parent)}
        image.write("serve-tests/0-test_it.py", ASKS.format(path=path, body=body, patience=patience, answer=answer))
        return image

    return service
