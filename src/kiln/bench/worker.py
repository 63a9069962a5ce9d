"""A conversation with the benchmark worker of one image."""

import json
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from kiln.bench.results import Case, Subject
from kiln.util.errors import Refused

Sink = Callable[[bytes], object]
# Runs the worker to its end, given a descriptor for its input and sinks for its output and its errors.
Launcher = Callable[[int, Sink, Sink], int]

_PATIENCE_SECONDS = 900  # for one answer; the longest include a cold compile
_ANSWER = b'{"answer"'


class WorkerError(Exception):
    """A request failed. The message is for the user."""


class Worker:
    def __init__(self, name: str, launcher: Launcher, image_id: str | None = None) -> None:
        self.name = name
        self._launcher = launcher
        self._image_id = image_id
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Begin a new process, without waiting for it. `greet` waits."""
        if self._thread and self._thread.is_alive():
            self.send("restart")
            return
        self.close()
        reader, self._writer = os.pipe()
        self._answers: queue.SimpleQueue[dict[str, Any] | Exception] = queue.SimpleQueue()
        self._unread = self._log = b""
        self._thread = threading.Thread(target=self._serve, args=(reader,), daemon=True)
        self._thread.start()

    def greet(self) -> None:
        try:
            greeting = self.receive()
        except WorkerError as error:
            fix = f"`kiln test {self.name}` says what is wrong with it."
            raise Refused("bench.start", f"{self.name} cannot run the benchmark: {error}", fix) from error
        self.cases = msgspec.convert(greeting["cases"], list[Case])
        self.subject = msgspec.convert({**greeting, "name": self.name, "id": self._image_id}, Subject)

    def send(self, action: str, **values: object) -> None:
        with suppress(BrokenPipeError):  # `receive` says why
            os.write(self._writer, json.dumps({"do": action, **values}).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        try:
            answer = self._answers.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            self.close()
            raise WorkerError(f"no answer in {_PATIENCE_SECONDS} s") from None
        if isinstance(answer, Exception):
            self.close()
            raise answer
        if "error" in answer:
            raise WorkerError(answer["error"])
        return answer

    def close(self) -> None:
        if thread := self._thread:
            self._thread = None
            os.close(self._writer)  # which ends the worker, even in the middle of a request
            thread.join(30)

    def _serve(self, reader: int) -> None:
        try:
            status = self._launcher(reader, self._on_output, self._on_errors)
            log = self._log.decode(errors="replace").strip()
            self._answers.put(WorkerError(f"the process ended with status {status}\n{log}".strip()))
        except Exception as error:  # raised again in the thread that waits
            self._answers.put(error)
        finally:
            os.close(reader)

    def _on_output(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            if line.startswith(_ANSWER):
                self._answers.put(json.loads(line)["answer"])

    def _on_errors(self, data: bytes) -> None:
        self._log = (self._log + data)[-2000:]
