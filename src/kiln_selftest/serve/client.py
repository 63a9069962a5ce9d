"""OpenAI-style requests to a server on loopback."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from kiln_selftest.serve.traffic import Request

HOST = "127.0.0.1"
_MOST_BYTES = 64 << 20


class ServerError(Exception):
    """The server did not do what was asked. The message says what it did."""


class NoSuchRoute(ServerError):
    pass


class BadRequest(ServerError):
    pass


_ERRORS = {**dict.fromkeys((400, 422), BadRequest), **dict.fromkeys((404, 405, 501), NoSuchRoute)}


@dataclass(frozen=True)
class Client:
    port: int
    model: str
    seconds: float = 600  # the first request may compile
    host: str = HOST
    note: Callable[[Request], None] = lambda _: None

    @contextmanager
    def _response(self, path: str, body: bytes | None = None, kind: str = "") -> Iterator[HTTPResponse]:
        request = Request("POST" if body else "GET", path, {"Content-Type": kind} if body else {}, body or b"")
        started = time.monotonic()
        try:
            with closing(HTTPConnection(self.host, self.port, timeout=self.seconds)) as connection:
                connection.request(request.method, path, body, request.headers)
                response = connection.getresponse()
                if response.status // 100 != 2:
                    kind_of_error = _ERRORS.get(response.status, ServerError)
                    place = response.getheader("Location")
                    said = f"it redirects to {quoted(place)}" if place else quoted(response.read(2000))
                    raise kind_of_error(f"{path} answered {response.status}: {said}")
                request.seconds = time.monotonic() - started
                self.note(request)
                yield response
        except (OSError, HTTPException) as error:
            raise ServerError(f"{path} gave no whole answer: {str(error) or type(error).__name__}") from error

    def _json_body(self, fields: dict[str, Any]) -> tuple[bytes, str]:
        return json.dumps({"model": self.model, **fields}).encode(), "application/json"

    def get(self, path: str) -> bytes:
        with self._response(path) as response:
            return response.read(_MOST_BYTES)

    def post(self, path: str, **fields: Any) -> bytes:
        with self._response(path, *self._json_body(fields)) as response:
            return response.read(_MOST_BYTES)

    def upload(self, path: str, wav: bytes) -> bytes:
        boundary = os.urandom(16).hex()
        part = f"--{boundary}\r\nContent-Disposition: form-data; name="
        model = f'{part}"model"\r\n\r\n{self.model}\r\n'
        file = f'{part}"file"; filename="speech.wav"\r\nContent-Type: audio/wav\r\n\r\n'
        body = (model + file).encode() + wav + f"\r\n--{boundary}--\r\n".encode()
        with self._response(path, body, f"multipart/form-data; boundary={boundary}") as response:
            return response.read(_MOST_BYTES)

    def stream(self, path: str, **fields: Any) -> list[bytes]:
        """The data of each server-sent event."""
        with self._response(path, *self._json_body({**fields, "stream": True})) as response:
            lines = response.read(_MOST_BYTES).splitlines()
        return [line.removeprefix(b"data:").strip() for line in lines if line.startswith(b"data:")]


def pick(body: bytes, *keys: str | int) -> Any:
    """The value at this place of a JSON answer, or None."""
    try:
        value = json.loads(body)
    except ValueError:
        raise ServerError(f"the answer is not JSON: {quoted(body)}") from None
    if isinstance(value, dict) and value.get("error"):
        raise ServerError(f"the answer has status 200, and is an error: {quoted(body)}")
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def text_at(body: bytes, *keys: str | int) -> str:
    text = pick(body, *keys)
    if not isinstance(text, str):
        raise ServerError(f"the answer has no {'.'.join(map(str, keys))}: {quoted(body)}")
    return text


def quoted(text: str | bytes, limit: int = 300) -> str:
    plain = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(plain[:limit]) + ("..." if len(plain) > limit else "")
