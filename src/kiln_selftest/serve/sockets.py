"""The kernel's table of TCP sockets."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LISTEN = "0A"


class _Socket(NamedTuple):
    address: str
    port: int
    remote_port: int
    state: str
    unread: int
    inode: str


def listening(pids: list[int]) -> list[str]:
    """The addresses on which these processes listen."""
    held = set()
    for pid in pids:
        with suppress(OSError):
            held |= {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
    found = (each for each in _table() if each.state == _LISTEN and f"socket:[{each.inode}]" in held)
    return sorted({f"{each.address}:{each.port}" for each in found})


def has_unread(client: socket.socket) -> bool:
    """Whether the server has yet to read some of what this client sent."""
    ports = client.getpeername()[1], client.getsockname()[1]
    return any((each.port, each.remote_port) == ports and each.unread for each in _table())


def _table() -> Iterator[_Socket]:
    for path in filter(Path.exists, map(Path, ("/proc/net/tcp", "/proc/net/tcp6"))):
        for row in map(str.split, path.read_text().splitlines()[1:]):
            (address, port), remote_port, unread = row[1].split(":"), row[2].split(":")[1], row[4].split(":")[1]
            yield _Socket(_address(address), int(port, 16), int(remote_port, 16), row[3], int(unread, 16), row[9])


def _address(words: str) -> str:
    packed = b"".join(struct.pack("=I", int(words[n : n + 8], 16)) for n in range(0, len(words), 8))
    return socket.inet_ntoa(packed) if len(packed) == 4 else f"[{socket.inet_ntop(socket.AF_INET6, packed)}]"
