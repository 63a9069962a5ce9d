"""The one container of `kiln dev`. It ends with its input, and the engine then removes it, even if kiln was killed."""

import json
import os
import posixpath
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kiln.dev import sources
from kiln.dev.sources import Snapshot
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.formats.manifest import INIT, ROOT
from kiln.formats.reports import Check
from kiln.host import allocate, image_needs, launch, probe
from kiln.host.service_runtime import SCRATCH
from kiln.selftest import configuration
from kiln.util import home, progress
from kiln.util.errors import Finding, KilnError
from kiln.util.files import mode_of


class Outcome(msgspec.Struct):
    round: int
    checks: list[Check]


@dataclass
class Service:
    live: dict[str, Path]  # by a snapshot's names, the copies that are mounted
    rounds: int  # the descriptor of its input
    attendant: threading.Thread

    def can_take(self, changes: set[str]) -> bool:
        return self.attendant.is_alive() and changes <= self.live.keys()

    def restart(self, number: int, snapshot: Snapshot, changes: Iterable[str] = ()) -> None:
        _copy(snapshot, {name: self.live[name] for name in changes})
        os.write(self.rounds, b"%d\n" % number)


@contextmanager
def started(
    engine: Engine,
    image: Image,
    snapshot: Snapshot,
    cards: allocate.DeviceRequest,
    request: launch.Request,
    on_outcome: Callable[[Outcome], None],
) -> Iterator[Service]:
    host = probe.of_engine(engine)
    paths = {} if host.is_remote else sources.live_files(snapshot, engine, image)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dev-", dir=home.folder("contexts"))))
        copies = {name: folder / str(number) for number, name in enumerate(paths)}
        _copy(snapshot, copies)
        # Python would trust bytecode there that is not the edited file's.
        caches = {
            f"{posixpath.dirname(path).rstrip('/')}/__pycache__" for path in paths.values() if path.endswith(".py")
        }
        (empty := folder / "empty").mkdir()
        empty.chmod(0o755)
        binds = [f"{copies[name]}:{path}:ro" for name, path in paths.items()] + [
            f"{empty}:{each}:ro" for each in caches
        ]

        reader, writer = os.pipe()
        cleanup.callback(os.close, reader)
        spec = _container(
            engine, host, image, snapshot, cards, replace(request, volumes=request.volumes + binds), paths
        )
        spec = replace(spec, stdin=reader)
        has_left = threading.Event()
        try:
            name = cleanup.enter_context(container.created(engine, spec))
        finally:
            cleanup.callback(os.close, writer)
        cleanup.callback(has_left.set)
        attendant = threading.Thread(target=_attend, args=(engine, name, spec, on_outcome, has_left), daemon=True)
        attendant.start()
        yield Service(copies, writer, attendant)


def _container(
    engine: Engine,
    host: probe.Host,
    image: Image,
    snapshot: Snapshot,
    cards: allocate.DeviceRequest,
    request: launch.Request,
    live: dict[str, str],
) -> container.Container:
    serve = snapshot.stack.service.serve
    assert serve
    env = configuration.variables(serve, request.env) | {"KILN_SELFTEST_SCRATCH": SCRATCH}
    allocation = allocate.decide(host, image_needs.needs_of(image, None), cards, image.env, env)
    progress.report(*allocation.findings)
    spec = launch.container_of(engine, host, image, allocation, replace(request, env=env, is_tested=True))
    moved = [port.outside for port in request.ports if port.inside == serve.port and spec.network == "host"]
    given = {"command": spec.command, "port": moved[0] if moved else serve.port, "live": list(live.values())}
    command = [INIT, f"{ROOT}/bin/kiln-selftest", "--as-dev", json.dumps(given)]
    return replace(spec, command=command, host_config={**spec.host_config, "auto_remove": True})


def _copy(snapshot: Snapshot, copies: dict[str, Path]) -> None:
    """In place, since a mount holds on to the file and not to its name."""
    for name, copy in copies.items():
        source = snapshot.files[name]
        copy.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
        copy.chmod(mode_of(source))


def _attend(
    engine: Engine, name: str, spec: container.Container, on_outcome: Callable[[Outcome], None], left: threading.Event
) -> None:
    def on_stdout(line: bytes) -> None:
        with suppress(msgspec.MsgspecError):  # a start-up hook's banner, or half a line
            on_outcome(msgspec.json.decode(line, type=Outcome))

    try:
        with suppress(OSError):  # the engine has removed it already
            log = _by_line(lambda line: progress.say(f"  | {line.decode(errors='replace')}"))
            container.attend(engine, name, spec, _by_line(on_stdout), log)
    except KilnError as error:
        progress.report(*error.findings)
    if not left.is_set():
        progress.report(Finding("error", "dev.ended", "the container has ended", "Save a file to start another."))


def _by_line(take: Callable[[bytes], None]) -> container.Sink:
    """Whole lines, in which a secret can be recognised."""
    unread = b""

    def sink(data: bytes) -> None:
        nonlocal unread
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            take(line)

    return sink
