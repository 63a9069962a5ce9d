"""The requests that the server was sent. The user's tests reach it through a relay, which notes theirs."""

import io
import re
import select
import socket
import socketserver
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException, parse_headers

_MOST_NOTED = 8 << 20  # bytes of one turn of a connection
_MOST_KEPT = 64 << 20  # of all bodies


@dataclass
class Request:
    method: str  # empty, for a protocol other than HTTP/1
    path: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = b""  # None if it is not known in full
    seconds: float = 0.0  # until the answer began, or the client gave up
    is_answered: bool = True
    status: int = 200  # also where it is not known

    @property
    def route(self) -> str:
        return self.path.partition("?")[0]

    def __str__(self) -> str:
        return f"{self.method} {self.route}" if self.method else "a request"

    def encode(self, host: str) -> bytes:
        body = self.body or b""
        own = {"host": host, "content-length": str(len(body)), "connection": "close"}
        headers = {name.lower(): value for name, value in self.headers.items()} | own
        head = [f"{self.method} {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*head, "", ""]).encode("latin-1", errors="replace") + body

    @classmethod
    def parse(cls, data: bytes) -> "Request":
        stream = io.BytesIO(data)
        words = stream.readline().decode("latin-1").split()
        if len(words) != 3 or not words[2].startswith("HTTP/1."):
            return cls("", body=None)
        try:
            headers = parse_headers(stream)
        except HTTPException:
            return cls(words[0], words[1], body=None)
        body = stream.read()
        is_whole = headers.get("Content-Length", "0") == str(len(body)) and "Upgrade" not in headers
        return cls(words[0], words[1], dict(headers), body if is_whole else None)


class Traffic:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._kept = 0

    def note(self, request: Request) -> None:
        self._kept += len(request.body or b"")
        if request.body and self._kept > _MOST_KEPT:
            request.body = None
        self.requests.append(request)

    @contextmanager
    def relayed(self, server: tuple[str, int]) -> Iterator[str]:
        """Yields a URL that leads to the server, byte for byte."""
        carry, closing = self._carry, threading.Event()

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError), socket.create_connection(server) as upstream:
                    carry(self.request, upstream, closing)

        class Relay(socketserver.ThreadingTCPServer):
            request_queue_size = socket.SOMAXCONN

        with Relay(("127.0.0.1", 0), Handler) as relay:
            threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{relay.server_address[1]}"
            finally:
                closing.set()
                relay.shutdown()

    def _carry(self, client: socket.socket, upstream: socket.socket, closing: threading.Event) -> None:
        """A request is what the client sends before the server next speaks."""
        other = {client: upstream, upstream: client}
        unsent = {client: b"", upstream: b""}  # to each. Nothing blocks, as both may be sending at once
        speaking, asked, asked_at = [client, upstream], bytearray(), 0.0
        for end in other:
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def end_turn(answer: bytes | None) -> None:
            if asked:
                request = Request.parse(bytes(asked))
                request.seconds, request.is_answered = time.monotonic() - asked_at, answer is not None
                if status := re.match(rb"HTTP/1\.\d (\d{3})", answer or b""):
                    request.status = int(status[1])
                self.note(request)
                asked.clear()

        try:
            while (upstream in speaking or unsent[client]) and not closing.is_set():
                waiting = [end for end in speaking if not unsent[other[end]]]
                readable, writable, _ = select.select(waiting, [end for end in other if unsent[end]], [], 0.1)
                for end in writable:
                    unsent[end] = unsent[end][end.send(unsent[end]) :]
                for end in readable:
                    unsent[other[end]] = data = end.recv(1 << 16)
                    if end is upstream and client in speaking:
                        end_turn(data)
                    elif end is client and data and len(asked) < _MOST_NOTED:
                        asked += data
                        asked_at = time.monotonic()
                    if not data:
                        speaking.remove(end)
                        other[end].shutdown(socket.SHUT_WR)
        finally:
            end_turn(None)
