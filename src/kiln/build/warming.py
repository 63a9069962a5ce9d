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
from kiln.host import models, probe, service_runtime
from kiln.host.allocate import Allocation
from kiln.selftest import configuration, entry, runner
from kiln.stack import devices
from kiln.stack.model import Stack
from kiln.util import home, progress
from kiln.util.digests import fingerprint
from kiln.util.errors import Finding, Refused, Unavailable

_LAYER = "/tmp/warm.tar"


def warmed(stack: Stack, cold: Image, engine: Engine, options: runner.Options, *, use_cache: bool) -> Image:
    """Or `cold` itself, where warming is optional and there is no device to compile for."""
    key = fingerprint({}, "warm", engine.identity, cold.id)
    with home.mutex(f"build-{key[:16]}", waiting_for="another kiln to warm the same image"), ExitStack() as claims:
        if use_cache and (image := image_cache.built(engine, key)):
            return image
        host, tested = probe.of_engine(engine), entry.of(engine, cold, stack.id)
        allocation = runner.claim_cards(host, tested, cold, options, claims)
        if cold.platform.name != host.platform:
            return _left_cold(stack, cold, f"{cold.platform} is emulated here")
        if devices.load(stack.vendor.name) and not allocation.cards:
            return _left_cold(stack, cold, f"it has no {stack.vendor.title} card here")
        engine.tag(cold.id, name := f"{CACHE_REPOSITORY}/cold:{cold.id[-16:]}")
        with tempfile.TemporaryDirectory(dir=home.folder("contexts")) as folder:
            _run(engine, cold, tested.command, allocation, Path(folder))
            Path(folder, "Dockerfile").write_text(f"FROM {name}\nADD {Path(_LAYER).name} /\n")
            log = home.folder("logs") / f"{context.name_of(stack)}-warm.log"
            image = build.build(engine, BuildRequest(Path(folder), stack.platform, log), "add the warm layer")
        image_cache.record(engine, image, key)
        return image


def _left_cold(stack: Stack, cold: Image, reason: str) -> Image:
    message, fix = f"the image is not warmed: {reason}", "Build it on a host like those that will run it"
    if not (stack.service.warm and stack.service.warm.optional):
        raise Unavailable("warm.not-run", message, f"{fix}, or accept a cold image with optional = true in [warm].")
    progress.report(Finding("warning", "warm.not-run", message, f"{fix}."))
    return cold


def _run(engine: Engine, cold: Image, selftest: list[str], allocation: Allocation, folder: Path) -> None:
    """Leaves the layer in `folder`. The container is root's, and starts a server as the image's user."""
    runtime = service_runtime.of(engine, cold, cold.id)
    serve = runtime.server
    mounted = models.unbaked_binds(engine, cold, remote=probe.of_engine(engine).is_remote)
    spec = container.Container(
        cold.id,
        [*selftest, "--as-warm", _LAYER, *map(str, runtime.account or (0, 0))],
        env={
            **service_runtime.threads(serve, cold),
            **configuration.variables(serve),
            **allocation.env,
            **runner.PARENT_WATCHDOG,
        },
        user="0",
        host_config={**allocation.with_binds(mounted), "sysctls": runtime.sysctls},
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
            fix = f"It has no network. To try it by hand: kiln run {cold.id[7:19]} -- bash"
            raise Refused("warm.failed", f"warming the image failed{excerpt}", fix)
        container.copy_from(engine, name, _LAYER, folder)
    configuration.require_no_secret(folder / Path(_LAYER).name, serve)
