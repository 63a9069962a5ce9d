"""Running one container to its end, and removing it however that end comes."""

import io
import os
import socket
import struct
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker.errors

from kiln.engine.base import Engine, Image
from kiln.formats.names import HOME_LABEL
from kiln.util import archives, home
from kiln.util.errors import KilnError

Sink = Callable[[bytes], object]

_FRAME = struct.Struct(">BxxxL")  # without a terminal, each piece of output follows its stream and size
_STDERR = 2
_CHUNK = 65536


class CannotStart(KilnError):
    """The engine made the container but could not start its command."""

    exit_status = 1


@dataclass(frozen=True)
class Container:
    image: str
    command: Sequence[str]  # run as it is: no entrypoint and no shell come before it
    network: str | None = "none"  # None is the engine's default
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    workdir: str | None = None
    files: Mapping[str, Path | bytes] = field(default_factory=dict)  # copied in, so a remote engine works too
    host_config: Mapping[str, Any] = field(default_factory=dict)  # as the docker SDK's create_host_config takes it
    stdin: int | None = None  # a descriptor to feed it from
    tty: bool = False
    exit_on_stdin_close: bool = False  # its input stays open and silent for as long as kiln lives
    hostname: str | None = None
    stop_signal: str | None = None
    stop_grace: int | None = None  # seconds between that signal and the kill

    @property
    def has_input(self) -> bool:
        return self.exit_on_stdin_close or self.stdin is not None


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes


def run(engine: Engine, container: Container, stdout: Sink, stderr: Sink) -> int:
    """Pass on the container's output as it comes, and return its exit status."""
    with created(engine, container) as container_id:
        return attend(engine, container_id, container, stdout, stderr)


def attend(
    engine: Engine,
    container_id: str,
    container: Container,
    stdout: Sink,
    stderr: Sink,
    on_start: Callable[[], None] = lambda: None,
) -> int:
    """The same for a container that has been created."""
    with _attached(engine, container_id, container) as channel, channel.makefile("rb") as reader:
        start(engine, container_id)
        on_start()
        if container.stdin is not None:
            threading.Thread(target=_feed, args=(container.stdin, channel), daemon=True).start()
        while container.tty and (data := reader.read1(_CHUNK)):
            stdout(data)
        while len(header := reader.read(_FRAME.size)) == _FRAME.size:
            stream, size = _FRAME.unpack(header)
            (stderr if stream == _STDERR else stdout)(reader.read(size))
    return int(engine.api.wait(container_id)["StatusCode"])


@contextmanager
def _attached(engine: Engine, container_id: str, container: Container) -> Iterator[socket.socket]:
    streams = {"stdout": 1, "stderr": 1, "stream": 1, "stdin": int(container.has_input)}
    with engine.api.attach_socket(container_id, params=streams) as given:
        # The SDK gives the socket itself under TLS, and otherwise a file that can only be read.
        channel = given if isinstance(given, socket.socket) else socket.socket(fileno=os.dup(given.fileno()))
        with channel:
            channel.setblocking(True)
            yield channel


def capture(engine: Engine, container: Container) -> Outcome:
    stdout, stderr = io.BytesIO(), io.BytesIO()
    return Outcome(run(engine, container, stdout.write, stderr.write), stdout.getvalue(), stderr.getvalue())


def start(engine: Engine, container_id: str) -> None:
    try:
        engine.api.start(container_id)
    except docker.errors.APIError as error:
        raise CannotStart(
            "container.start",
            f"{engine} cannot start the container: {error.explanation}",
            "Check that the image has the command and is for this platform. `kiln doctor` checks the host.",
        ) from error


@contextmanager
def created(engine: Engine, container: Container) -> Iterator[str]:
    # Named beforehand, so that it can be removed even if Ctrl-C comes while it is being made.
    name = f"kiln-{os.urandom(6).hex()}"
    asked = engine.with_readable_mounts(container.host_config)
    settings = {"network_mode": container.network, **engine.container_defaults(), **asked}
    try:
        engine.api.create_container(
            container.image,
            name=name,
            entrypoint=list(container.command[:1]),
            command=list(container.command[1:]),
            environment=dict(container.env),
            hostname=container.hostname,
            stop_signal=container.stop_signal,
            stop_timeout=container.stop_grace,
            user=container.user,
            working_dir=container.workdir,
            ports=[tuple(port.split("/")) for port in container.host_config.get("port_bindings", ())],
            labels={HOME_LABEL: home.identity()},
            stdin_open=container.has_input,
            tty=container.tty,
            use_config_proxy=False,
            host_config=engine.api.create_host_config(**settings),
        )
        if container.files:
            engine.api.put_archive(name, "/", _archive(container.files))
        yield name
    finally:
        with suppress(OSError):  # the SDK's errors, and those of an engine that has gone
            engine.remove_container(name)


def read_file(engine: Engine, image: Image, path: str) -> bytes | None:
    """A file of the image, without running anything in it."""
    with created(engine, Container(image.id, ["true"])) as container_id:
        try:
            chunks, _ = engine.api.get_archive(container_id, path)
        except docker.errors.NotFound:
            return None
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            member = archive.getmembers()[0]
            content = archive.extractfile(member) if member.isfile() else None
            return content.read() if content else None


def copy_out(engine: Engine, image: Image, folder: str, destination: Path) -> None:
    """A folder of the image, into a folder here."""
    with created(engine, Container(image.id, ["true"])) as container_id:
        copy_from(engine, container_id, folder, destination)


def copy_from(engine: Engine, container_id: str, path: str, destination: Path) -> None:
    """The same for a file or folder of a container, which may have ended."""
    with tempfile.NamedTemporaryFile(dir=destination) as tar:
        tar.writelines(engine.api.get_archive(container_id, path)[0])
        tar.flush()
        archives.unpack(Path(tar.name), destination)


def _archive(files: Mapping[str, Path | bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in files.items():
            data = source if isinstance(source, bytes) else source.read_bytes()
            member = tarfile.TarInfo(name.lstrip("/"))
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
        end = buffer.tell() + 2 * tarfile.BLOCKSIZE
    # Podman stops reading at the two empty blocks, and at times fails with a broken pipe on the padding after them.
    return buffer.getvalue()[:end]


def _feed(descriptor: int, channel: socket.socket) -> None:
    with suppress(OSError):  # the container may end without reading it all
        while data := os.read(descriptor, _CHUNK):
            channel.sendall(data)
    with suppress(OSError):  # not TLS's own shutdown, after which the output could not be read
        socket.socket.shutdown(channel, socket.SHUT_WR)
