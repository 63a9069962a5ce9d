"""Did the kept caches spare the compiles that they were kept for?"""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kiln_selftest import explain
from kiln_selftest.outcomes import list_faults
from kiln_selftest.report import Check
from kiln_selftest.warm import caches, command

OF_COMMAND, OF_SERVER = "device.warm", "serve.warm"

_UNWARMED = "the image was not warmed, since its build had no device"
_AGAIN = "The command that warmed the image fails when the image's own user runs it again"
_OTHER_CPU = "the image was warmed on another kind of CPU; build it on one like those that will run it"
_UNSTEADY = "keep graphs, shapes and settings the same in each run; TORCH_LOGS=+torch._inductor.codecache shows keys"


def of_command(table: dict[str, Any], env: Mapping[str, str], stop: threading.Event) -> Check:
    def run_again() -> str | None:
        with tempfile.NamedTemporaryFile(prefix="kiln-warm-") as log:
            fault = command.run(table["command"], env, table["timeout"], log.file, stop)
            return fault and explain.with_output(f"{_AGAIN}: {fault}", Path(log.name).read_text(errors="replace"))

    return around(OF_COMMAND, run_again, env) if caches.kept(env) else Check(OF_COMMAND, "not-run", _UNWARMED)


def around(check_id: str, exercise: Callable[[], str | None], env: Mapping[str, str]) -> Check:
    """`exercise` does what warmed the image, and returns its fault if it had one."""
    started, kept, before = time.monotonic(), caches.kept(env), caches.present(env)
    if fault := exercise():
        return Check(check_id, "failed", fault, time.monotonic() - started)
    seconds = time.monotonic() - started
    if not kept:
        return Check(check_id, "not-run", _UNWARMED)
    known = {path for cache in (*kept.values(), *before.values()) for path in cache.paths}
    compiled = [str(path) for cache in caches.present(env).values() for path in cache.paths if path not in known]
    if not compiled:
        count = sum(len(cache.files) for cache in kept.values())
        return Check(check_id, "passed", f"{count} files were kept, and nothing was compiled again", seconds)
    fix = _OTHER_CPU if any(cache.cpu and cache.cpu != caches.this_cpu() for cache in kept.values()) else _UNSTEADY
    detail = f"It compiled again, and so will each new container:\n{list_faults(compiled, fix, limit=5)}"
    return Check(check_id, "warned", detail, seconds, faults={path: [] for path in compiled}, fix=fix)
