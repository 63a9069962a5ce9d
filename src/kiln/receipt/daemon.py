"""Asking a local Docker daemon about images without its SDK, which takes longer to import than all the rest."""

from __future__ import annotations

import json
import socket

_ANSWER_SECONDS = 2


def still_has(address: str, version: str, images: dict[str, str | None]) -> bool:
    """Whether it is the same release, and each name still means that id, or still means nothing."""
    for name, image_id in images.items():
        head, _, body = _get(address, f"/images/{name}/json").partition(b"\r\n\r\n")
        status = int(head.split()[1])
        found = json.loads(body)["Id"] if status == 200 else None
        if status not in (200, 404) or found != image_id or f"Server: Docker/{version} ".encode() not in head:
            return False
    return True


def _get(address: str, path: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(address.removeprefix("unix://"))
        # In HTTP/1.0 an answer is never chunked, and ends with the connection.
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return b"".join(iter(lambda: connection.recv(65536), b""))
