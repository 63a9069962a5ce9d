"""Stops the server as a rolling update does, with one of its earlier requests in flight again."""

import select
import signal
import socket
import time
from contextlib import suppress
from http.client import HTTPException, HTTPResponse

from kiln_selftest.serve import sockets
from kiln_selftest.serve.client import ServerError
from kiln_selftest.serve.server import Server
from kiln_selftest.serve.traffic import Request

_PAUSE_SECONDS = 0.2


def stop(server: Server) -> str:
    """A body's last byte is held back until after the signal, so even a quick request is then in flight."""
    request = _longest(server)
    if request is None:
        _await_end(server, _signal(server))
        return "no request was in flight: none that it was sent has a body, or lasts long enough"
    data = request.encode(f"{server.host}:{server.port}")
    held = data[-1:] if request.body and request.seconds < 4 * _PAUSE_SECONDS else b""
    try:
        with socket.create_connection((server.host, server.port), server.config.stop_grace) as connection:
            connection.sendall(data[: len(data) - len(held)])
            is_in_flight = _is_being_handled(connection, server.config.stop_grace)
            deadline = _signal(server)
            server.process.status_within(_PAUSE_SECONDS)
            is_finished = not is_in_flight or _is_answered(connection, held)
    except OSError as error:
        raise ServerError(f"the server did not take {request} again: {error}") from error
    _await_end(server, deadline)
    if not is_finished:
        raise ServerError(
            f"{request} was in flight at {server.config.stop_signal}, and was cut, as requests will be by each update\n"
            "Fix: have the server finish its requests on that signal, or set stop_signal in [serve] to one that does"
        )
    return f"{request} was in flight, and finished" if is_in_flight else "no request lasted until the signal"


def _longest(server: Server) -> Request | None:
    sound = [each for each in server.traffic.requests if each.is_answered and each.status < 400]
    lasting = [each for each in sound if each.body or (each.body == b"" and each.seconds > 2 * _PAUSE_SECONDS)]
    in_time = [each for each in lasting if each.seconds < server.config.stop_grace / 2]
    return max(in_time, key=lambda each: each.seconds, default=None)


def _is_being_handled(connection: socket.socket, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while sockets.has_unread(connection) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not select.select([connection], [], [], _PAUSE_SECONDS)[0]


def _signal(server: Server) -> float:
    """To the first process alone, as from an engine. Returns the time at which the engine would kill it."""
    server.process.first.send_signal(signal.Signals[server.config.stop_signal])
    return time.monotonic() + server.config.stop_grace


def _is_answered(connection: socket.socket, rest: bytes) -> bool:
    with suppress(OSError, HTTPException), HTTPResponse(connection) as response:
        connection.sendall(rest)
        response.begin()
        response.read()
        return response.status < 500
    return False


def _await_end(server: Server, deadline: float) -> None:
    if server.process.status_within(max(deadline - time.monotonic(), 0.1)) is None:
        server.process.signal_all(signal.SIGKILL)
        config = server.config
        raise ServerError(
            f"the server still ran {config.stop_grace:g} s after {config.stop_signal}, which is when it is killed\n"
            f"Fix: have it end on {config.stop_signal}, or set stop_signal or stop_grace in [serve]"
        )
