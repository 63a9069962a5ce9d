"""A model hub on loopback, as much of one as its client needs."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub:
    """Serves one model, team/toy, to whoever has the token. Use as a context manager."""

    TOKEN = "hf_s3cretT0ken"

    def __init__(self):
        self.commits, self.downloads = {}, []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": self}))

    def commit(self, files):
        self.head = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.head] = files
        return self.head

    def env(self, folder):
        return {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_TOKEN": self.TOKEN,
            "HF_HOME": folder,
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        asked = re.fullmatch(
            r"/api/models/team/toy(?:/revision/(\w+))?|/team/toy/resolve/(\w+)/(.+)", self.path.partition("?")[0]
        )
        if not asked or self.headers["Authorization"] != f"Bearer {Hub.TOKEN}":
            return self.send_error(404)
        commit = asked[1] or asked[2] or self.hub.head
        files = self.hub.commits[commit]
        listing = {"id": "team/toy", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        body = (files[asked[3]] if asked[3] else json.dumps(listing)).encode()
        self.send_response(200)
        for name, value in {
            "Content-Length": len(body),
            "ETag": hashlib.sha1(body).hexdigest(),
            "X-Repo-Commit": commit,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.hub.downloads += [asked[3]] * bool(asked[3])
            self.wfile.write(body)
        return None

    do_HEAD = do_GET
