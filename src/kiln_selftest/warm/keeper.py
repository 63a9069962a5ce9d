"""Warms the image that it runs in, as root, and packs the layer that kiln then adds to it."""

import io
import math
import os
import signal
import sys
import tarfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kiln_selftest import manifest, parent_watchdog, payload
from kiln_selftest.warm import caches, command

_EPOCH = 946_684_800  # as in kiln's other layers


def main(arguments: list[str]) -> int:
    (destination,) = arguments
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parent_watchdog.start()
    table = manifest.load(None).warm or {}
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    serve_tier = [sys.executable, str(payload.PACKAGE / "__main__.py"), "--tier=serve"]  # which has its own limits
    words, timeout = (table["command"], table["timeout"]) if table["command"] else (serve_tier, math.inf)

    had_bytecode = set(_bytecode())
    if fault := command.run(words, env, timeout, sys.stderr.buffer, threading.Event()):
        print(fault, file=sys.stderr)
        return 1
    with tarfile.open(destination, "w") as layer:
        _add_caches(layer, Path(env["KILN_WARM"]))
        for path in sorted(set(_bytecode()) - had_bytecode):
            _add(layer, path, path.read_bytes(), path.stat().st_mode & 0o666)  # no more open than its source
    return 0


def _add_caches(layer: tarfile.TarFile, kept: Path) -> None:
    for variable, cache in caches.present(os.environ).items():
        # Its graphs are then written for this CPU's vectors, too.
        cpu = caches.this_cpu() if cache.has_cpu_kernels else None
        _add(layer, kept / f"{variable}.json", replace(cache, cpu=cpu).record())
        for name, path in zip(cache.files, cache.paths, strict=True):
            _add(layer, kept / variable / name, path.read_bytes())


def _add(layer: tarfile.TarFile, path: Path, data: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(str(path.relative_to("/")))
    member.size, member.mode, member.mtime = len(data), mode, _EPOCH
    layer.addfile(member, io.BytesIO(data))


def _bytecode() -> Iterator[Path]:
    """All that is in the image itself, less pytest's rewritten tests."""
    for folder, subfolders, files in os.walk("/"):
        if folder.count("/") == 1:  # deeper mounts hold a driver's files, and no Python
            paths = {name: os.path.join(folder, name) for name in subfolders}
            subfolders[:] = [name for name, path in paths.items() if path != "/tmp" and not os.path.ismount(path)]
        if folder.endswith("/__pycache__"):
            yield from (Path(folder, name) for name in files if name.endswith(".pyc") and "-pytest-" not in name)
