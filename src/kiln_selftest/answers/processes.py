"""The self-test's line to each Python process of the server. observer.py is at the other end."""

import json
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_VARIABLE = "KILN_OBSERVER"
_STARTUP = Path(__file__).with_name("startup")
_PATIENCE_SECONDS = 60


class Processes:
    def __init__(self) -> None:
        self._address = f"kiln-{os.urandom(8).hex()}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self._address}")
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._connections: list[socket.socket] = []

    def close(self) -> None:
        for each in (self._listener, *self._connections):
            each.close()

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """With this, a server and all its workers can be asked."""
        search_path = os.pathsep.join(filter(None, [str(_STARTUP), env.get("PYTHONPATH")]))
        return {**env, "PYTHONPATH": search_path, _VARIABLE: self._address}

    def ask(self, *question: object) -> list[dict[str, Any]]:
        """Calls a method of Observer in each process that is still there, in the order in which they started."""
        with suppress(BlockingIOError):
            while True:
                self._connections.append(self._listener.accept()[0])
        answers = []
        for connection in list(self._connections):
            try:
                connection.settimeout(_PATIENCE_SECONDS)
                connection.sendall(json.dumps(question).encode())
                with connection.makefile("rb") as stream:
                    answers.append(json.loads(stream.readline()))
            except (OSError, ValueError):
                self._connections.remove(connection)
                connection.close()
        return answers
