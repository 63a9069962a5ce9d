"""Asking a local Docker daemon about images without its SDK, which takes longer to import than all the rest."""

from __future__ import annotations

import json
import socket

_ANSWER_SECONDS = 2


def still_has(address: str, version: str, images: dict[str, str | None]) -> bool:
    """Whether it is the same release, and each name still means that id, or still means nothing."""
    connections = [socket.socket(socket.AF_UNIX) for _ in images]
    try:
        for connection, name in zip(connections, images, strict=True):  # all at once: some stores are slow
            connection.settimeout(_ANSWER_SECONDS)
            connection.connect(address.removeprefix("unix://"))
            # In HTTP/1.0 an answer is never chunked, and ends with the connection.
            connection.sendall(f"GET /images/{name}/json HTTP/1.0\r\n\r\n".encode())
        return [_id_from(connection, version) for connection in connections] == list(images.values())
    finally:
        for connection in connections:
            connection.close()


def _id_from(connection: socket.socket, version: str) -> str | None:
    head, _, body = b"".join(iter(lambda: connection.recv(65536), b"")).partition(b"\r\n\r\n")
    status = int(head.split()[1])
    if status not in (200, 404) or f"Server: Docker/{version} ".encode() not in head:
        return "unknown"
    return json.loads(body)["Id"] if status == 200 else None
