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
        self.commits, self.downloads, self.ranges = {}, [], []
        self.modified = None  # the time of its head
        self.lists_trees, self.is_gated, self.breaks_off = True, False, False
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
        path = self.path.partition("?")[0]
        asked = re.fullmatch(r"/api/models/team/toy(?:/(revision|tree)/(\w+))?|/team/toy/resolve/(\w+)/(.+)", path)
        if not asked or self.headers["Authorization"] != f"Bearer {Hub.TOKEN}":
            return self.send_error(404)
        commit = asked[2] or asked[3] or self.hub.head
        files = {name: text.encode() for name, text in self.hub.commits[commit].items()}
        if asked[4]:
            return self.send_file(asked[4], files[asked[4]], commit)
        if asked[1] != "tree":
            names = list(files)[: 1 if self.hub.lists_trees else None]  # a large repository's are cut short
            info = {"id": "team/toy", "sha": commit, "siblings": [{"rfilename": name} for name in names]}
            info |= {"lastModified": self.hub.modified} if self.hub.modified else {}
            return self.send(200, json.dumps(info).encode())
        if not self.hub.lists_trees:
            return self.send_error(404)
        return self.send(200, json.dumps([_entry(name, data) for name, data in files.items()]).encode())

    do_HEAD = do_GET

    def send_file(self, name, data, commit):
        if self.hub.is_gated:
            return self.send_error(403)
        self.hub.downloads += [name] * (self.command == "GET")
        headers = {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": commit}
        if wanted := self.headers["Range"]:
            self.hub.ranges.append(wanted)
            start = int(wanted.removeprefix("bytes=").rstrip("-"))
            return self.send_error(400) if self.hub.breaks_off else self.send(206, data[start:], headers)
        return self.send(200, data, headers, sent=len(data) // 2 if self.hub.breaks_off else None)

    def send(self, status, body, headers=(), sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])


def _entry(name, data):
    """As the hub lists a file. Weights are in LFS."""
    entry = {"type": "file", "path": name, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 133}
    return entry if name.endswith(".json") else entry | {"lfs": lfs}
