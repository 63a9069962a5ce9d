"""A local socket that leads to a Docker daemon over the user's own ssh, with their keys, agent and jump hosts."""

import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def tunnel(address: str) -> Iterator[str]:
    """Each connection gets an ssh of its own, as with Docker's client. That ssh ends when the connection does."""
    target = urlsplit(address)
    options = [
        *(["-l", target.username] if target.username else []),
        *(["-p", str(target.port)] if target.port else []),
    ]
    dial = ["ssh", *options, "--", target.hostname or "", "docker", "system", "dial-stdio"]
    command = ["sh", "-c", 'trap "" INT && exec "$@"', "sh", *dial]  # kiln still needs it after Ctrl-C

    def forward() -> None:
        with suppress(OSError):  # the listener has closed
            while True:
                with listener.accept()[0] as connection:
                    subprocess.Popen(command, stdin=connection.fileno(), stdout=connection.fileno())

    with tempfile.TemporaryDirectory(prefix="kiln-", dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/docker.sock")
        listener.listen()
        threading.Thread(target=forward, daemon=True).start()
        yield f"unix://{folder}/docker.sock"
