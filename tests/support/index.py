"""A package index on loopback that serves a folder of wheels, and misbehaves on request."""

import base64
import hashlib
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import trustme
from packaging.utils import canonicalize_name


class Index:
    """Use as a context manager. It also answers as an HTTP proxy for itself, under any host name.

    `faults` maps part of a path to what the next requests for it suffer, in turn: a status code,
    "cut" (half of the body), "stall" (half, then nothing until the index stops) or "swap" (other bytes).
    """

    def __init__(self, folder, *, tls=False, login=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.login = login
        self.faults = {}
        self.uploaded = {}  # by file name, its time. With any, pages are PEP 700's JSON
        self.requests = []  # (path, Range header)
        self.stalled = threading.Event()
        self.stopping = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"index": self}))
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/simple"
        if tls:
            authority = trustme.CA()
            self.ca_file = self.folder.with_suffix(".pem")
            authority.cert_pem.write_to_path(self.ca_file)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        if not self.stopping.is_set():
            self.stopping.set()
            self._server.shutdown()
            self._server.server_close()

    def downloads(self, name=""):
        return [request for request in self.requests if request[0].endswith(".whl") and name in request[0]]

    def content(self, path):
        """The body for a path, or None. Paths outside /simple/ are files under the folder."""
        if project := re.fullmatch(r"/simple/([^/]+)/", path):
            files = [*self.folder.glob("*.whl"), *self.folder.glob("*.tar.gz")]
            wheels = [w for w in files if canonicalize_name(w.name.split("-")[0]) == project[1]]
            if self.uploaded and wheels:
                listed = [self._entry(w) for w in wheels]
                return json.dumps({"meta": {"api-version": "1.1"}, "name": project[1], "files": listed}).encode()
            links = [
                f'<a href="/{quote(w.name)}#sha256={hashlib.sha256(w.read_bytes()).hexdigest()}">{w.name}</a>'
                for w in wheels
            ]
            return "\n".join(links).encode() or None
        file = self.folder / path.lstrip("/")
        return file.read_bytes() if file.is_file() else None

    def _entry(self, file):
        entry = {"filename": file.name, "url": f"/{quote(file.name)}"}
        entry |= {"upload-time": time} if (time := self.uploaded.get(file.name)) else {}
        return entry | {"hashes": {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()}}


class _Handler(BaseHTTPRequestHandler):
    index: Index

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.send_error(405)

    def do_GET(self):
        index, path = self.index, unquote(urlsplit(self.path).path)
        if index.login and self.headers["Authorization"] != f"Basic {base64.b64encode(index.login.encode()).decode()}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            self.send_header("Content-Length", "0")
            return self.end_headers()
        index.requests.append((path, self.headers["Range"]))
        fault = next((queue.pop(0) for part, queue in index.faults.items() if part in path and queue), None)
        body = index.content(path)
        if body is None or isinstance(fault, int):
            return self.send_error(fault or 404)
        return self._send(body[::-1] if fault == "swap" else body, path, fault)

    def _send(self, body, path, fault):
        resumed = re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(resumed[1]) if resumed else 0
        self.send_response(206 if resumed else 200)
        page = "application/vnd.pypi.simple.v1+json" if body.startswith(b"{") else "text/html"
        self.send_header("Content-Type", page if path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body) - start))
        if resumed:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.wfile.write(body[start : (start + len(body)) // 2] if fault in ("cut", "stall") else body[start:])
        if fault == "stall":
            self.index.stalled.set()
            self.index.stopping.wait()
