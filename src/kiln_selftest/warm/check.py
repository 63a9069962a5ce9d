"""Did the kept caches spare the compiles that they were kept for?"""

import errno
import os
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kiln_selftest import explain
from kiln_selftest.outcomes import list_faults
from kiln_selftest.report import Check
from kiln_selftest.warm import caches, command

OF_COMMAND, OF_SERVER = "device.warm", "serve.warm"

_UNWARMED = "the image was not warmed, since its build had no device"
_NOT_AS_USER = "The command cannot be tried as the image's own user. Have it write only under /tmp"
_OTHER_CPU = "the image was warmed on another kind of CPU; build it on one like those that will run it"
_UNSTEADY = "have [warm] run the same graphs, shapes and settings; TORCH_LOGS=+torch._inductor.codecache shows each key"


class Watch:
    """Notices what is compiled from now on."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self.kept = env, caches.kept(env)
        self._known = {path for cache in (*self.kept.values(), *caches.present(env).values()) for path in cache.paths}

    def result(self, check_id: str) -> Check:
        if not self.kept:
            return Check(check_id, "not-run", _UNWARMED)
        present = (path for cache in caches.present(self._env).values() for path in cache.paths)
        if not (compiled := [str(path) for path in present if path not in self._known]):
            count = sum(len(cache.files) for cache in self.kept.values())
            return Check(check_id, "passed", f"{count} files were kept, and nothing was compiled again")
        is_other_cpu = any(cache.cpu and cache.cpu != caches.this_cpu() for cache in self.kept.values())
        fix = _OTHER_CPU if is_other_cpu else _UNSTEADY
        detail = f"It compiled what was not kept, and so will each new container:\n{list_faults(compiled, fix, 5)}"
        return Check(check_id, "warned", detail, faults={path: [] for path in compiled}, fix=fix)


def of_command(table: dict[str, Any], env: Mapping[str, str], stop: threading.Event) -> Check:
    """Run it again, as a container of the finished image would."""
    watch, started = Watch(env), time.monotonic()
    with tempfile.NamedTemporaryFile(prefix="kiln-warm-") as log:
        fault = watch.kept and command.run(table["command"], env, table["timeout"], log.file, stop)
        said = Path(log.name).read_text(errors="replace")
    if not fault:
        check = watch.result(OF_COMMAND)
    elif any(os.strerror(number) in said for number in (errno.EACCES, errno.EROFS)):  # it was root, and could write
        check = Check(OF_COMMAND, "warned", explain.with_output(f"{_NOT_AS_USER}: {fault}", said))
    else:
        check = Check(OF_COMMAND, "failed", explain.with_output(f"It fails in the warmed image: {fault}", said))
    return replace(check, seconds=time.monotonic() - started)
