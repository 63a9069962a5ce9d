"""Answers /kernels with the names of those that this container had to compile."""

import http.server
import json
import os

import kernels


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(kernels.compiled() if self.path == "/kernels" else None).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


assert os.getuid() != 0, "this server refuses to run as root"
http.server.HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
