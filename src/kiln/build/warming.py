"""`[warm]`: running the built image once, and adding what it compiled as a last layer.

That takes a container and not a build step, since only a container can have the cards.
"""

import tempfile
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from kiln.dockerfile import context
from kiln.engine import build, container, image_cache
from kiln.engine.base import BuildRequest, Engine, Image
from kiln.formats.names import CACHE_REPOSITORY
from kiln.host import probe, service_runtime
from kiln.host.allocate import Allocation
from kiln.selftest import configuration, entry, runner
from kiln.stack import devices
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.digests import fingerprint
from kiln.util.errors import Finding, Refused

_LAYER = "/tmp/warm.tar"


def warmed(stack: Stack, cold: Image, engine: Engine, options: runner.Options, *, use_cache: bool) -> Image:
    """Or `cold` itself, where there is no device to compile for."""
    key = fingerprint({}, "warm", engine.identity, cold.id)
    with home.mutex(f"build-{key[:16]}", waiting_for="another kiln to warm the same image"), ExitStack() as claims:
        if use_cache and (image := image_cache.built(engine, key)):
            return image
        host, tested = probe.of_engine(engine), entry.of(engine, cold, stack.id)
        allocation = runner.claim_cards(host, tested, cold, options, claims)
        if cold.platform.name != host.platform:
            return _left_cold(cold, f"{cold.platform} is emulated here")
        if devices.load(stack.vendor.name) and not allocation.cards:
            return _left_cold(cold, f"it has no {stack.vendor.title} card here")
        engine.tag(cold.id, name := f"{CACHE_REPOSITORY}/cold:{cold.id[-16:]}")
        with tempfile.TemporaryDirectory(dir=home.folder("contexts")) as folder:
            _run(engine, cold, tested.command, allocation, Path(folder))
            Path(folder, "Dockerfile").write_text(f"FROM {name}\nADD {Path(_LAYER).name} /\n")
            log = home.folder("logs") / f"{context.name_of(stack)}-warm.log"
            image = build.build(engine, BuildRequest(Path(folder), stack.platform, log), "add the warm layer")
        image_cache.record(engine, image, key)
        return image


def _left_cold(cold: Image, reason: str) -> Image:
    fix = "Build it on a host like those that will run it."
    progress.report(Finding("warning", "warm.not-run", f"the image is not warmed: {reason}", fix))
    return cold


def _run(engine: Engine, cold: Image, selftest: list[str], allocation: Allocation, folder: Path) -> None:
    """Leaves the layer in `folder`. It runs as root, which can write bytecode beside any module."""
    serve = service_runtime.of(engine, cold, cold.id).server
    spec = container.Container(
        cold.id,
        [*selftest, "--as-warm", _LAYER],
        env={
            **service_runtime.threads(serve, cold),
            **configuration.variables(serve),
            **allocation.env,
            **runner.PARENT_WATCHDOG,
        },
        user="0",
        host_config=allocation.host_config,
        exit_on_stdin_close=True,
    )
    spec = service_runtime.with_host_name(spec)
    last_lines = deque[str](maxlen=40)

    def on_output(data: bytes) -> None:
        for line in filter(str.strip, data.decode(errors="replace").splitlines()):
            last_lines.append(line)
            show(line)

    title = f"warm on card {', '.join(map(str, allocation.cards))}" if allocation.cards else "warm"
    with progress.step(title) as show, container.created(engine, spec) as name:
        if container.attend(engine, name, spec, on_output, on_output):
            excerpt = "".join(f"\n  | {progress.redact(line)[:300]}" for line in last_lines)
            fix = f"It runs as root, with no network. To try it by hand: kiln run {cold.id[7:19]} -- bash"
            raise Refused("warm.failed", f"warming the image failed{excerpt}", fix)
        container.copy_from(engine, name, _LAYER, folder)
    configuration.require_no_secret(folder / Path(_LAYER).name, serve)
