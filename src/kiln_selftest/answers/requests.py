"""The requests that a server is held to, ready to send. kiln reads the user's file, and leaves them in the image."""

import base64
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from http.client import HTTPConnection, HTTPException
from typing import Any

from kiln_selftest.answers import replies
from kiln_selftest.answers.replies import Reply

_MOST_BYTES = 16 << 20
_TOO_LARGE = f"the reply is over the limit of {_MOST_BYTES >> 20} MiB\nFix: ask for less in this request"
_SHORTEST_SECRET = 6


class NoReply(Exception):
    """The message says what came instead."""


@dataclass(frozen=True)
class Request:
    name: str
    method: str
    path: str
    fingerprint: str  # of all that is sent, less credentials
    summary: str = ""  # of the body, for those who read the reference
    headers: dict[str, str] = field(default_factory=dict)
    credentials: list[str] = field(default_factory=list)  # the names of such headers
    body: bytes | None = None
    is_audio: bool = False
    only: frozenset[str] = frozenset()  # the keys of the reply that count, if not all

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Request":
        request = cls(**fields)
        return replace(request, body=request.body and base64.b64decode(request.body))

    @property
    def route(self) -> str:
        return f"{self.method} {self.path.partition('?')[0]}"


@dataclass
class Sender:
    host: str
    port: int
    env: Mapping[str, str] = field(default_factory=dict)  # fills each ${NAME} in a header
    redact: Callable[[str], str] = str
    seconds: float = 300  # the first request may compile
    _has_hung: bool = False

    def headers(self, request: Request) -> dict[str, str]:
        return {name: _filled(value, self.env) for name, value in request.headers.items()}

    def __call__(self, request: Request) -> Reply:
        headers = self.headers(request)
        status, content_type, data = self._exchange(request, headers)
        for name in request.credentials:  # some servers repeat them
            if len(secret := headers[name].rpartition(" ")[2]) >= _SHORTEST_SECRET:
                data = data.replace(secret.encode(), b"***")
        data = self.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        try:
            body = replies.parse(data, content_type)
            return Reply(status, replies.without(body, (), request.only if status < 300 else ()))
        except RecursionError:
            raise NoReply("the reply is nested too deeply to compare") from None

    def _exchange(self, request: Request, headers: dict[str, str]) -> tuple[int, str, bytes]:
        if self._has_hung:
            raise NoReply("it was not sent, since the server never answered an earlier one")
        deadline, data = time.monotonic() + self.seconds, bytearray()
        try:
            with closing(HTTPConnection(self.host, self.port, timeout=self.seconds)) as connection:
                connection.request(request.method, request.path, request.body, headers)
                with connection.getresponse() as response:
                    while piece := response.read1(1 << 16):
                        data += piece
                        if len(data) > _MOST_BYTES:
                            raise NoReply(_TOO_LARGE)
                        if time.monotonic() > deadline:  # a stream may never end
                            raise TimeoutError
                    return response.status, response.getheader("Content-Type", ""), bytes(data)
        except ValueError:  # its message would quote the value
            raise NoReply("a header's value cannot be sent: it has a line break, or is not Latin-1") from None
        except TimeoutError:
            self._has_hung = True
            raise NoReply(f"no whole reply came in {self.seconds:g} s\nFix: raise `timeout` in [selftest]") from None
        except (OSError, HTTPException) as error:
            raise NoReply(f"no whole reply came: {str(error) or type(error).__name__}") from error


def _filled(value: str, env: Mapping[str, str]) -> str:
    def variable(blank: re.Match[str]) -> str:
        if blank[1] not in env:
            raise NoReply(f"a header needs ${blank[1]}, which is not set\nFix: list it in test_secrets of [serve]")
        return env[blank[1]]

    return re.sub(r"\$\{(\w+)\}", variable, value)
