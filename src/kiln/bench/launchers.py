"""Where a worker runs: in a container, or under a Python of this host. Both get this kiln's workloads."""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any

from kiln import resources
from kiln.bench.session import Launcher, Sink
from kiln.findings import BadInput

if TYPE_CHECKING:
    from kiln.engine.client import Engine, Image

_FOLDER = "/opt/kiln-bench"


def _arguments(use_device: bool) -> list[str]:
    return ["--as-bench", "device" if use_device else "cpu"]


def in_container(
    engine: Engine, image: Image, *, use_device: bool, env: Mapping[str, str], host_config: Mapping[str, Any]
) -> Launcher:
    from kiln.engine import container
    from kiln.gate import kit

    command = ["python3", f"{_FOLDER}/kiln_selftest/__main__.py", *_arguments(use_device)]
    files = {f"{_FOLDER}/{name}": path for name, path in kit.own_files().items()}

    def launch(stdin: int, stdout: Sink, stderr: Sink) -> int:
        spec = container.Container(image.id, command, env=env, files=files, host_config=host_config, stdin=stdin)
        return container.run(engine, spec, stdout, stderr)

    return launch


def on_host(python: str, *, use_device: bool) -> Launcher:
    if not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise BadInput("bench.python", f"{python} is not a program", "Name an image, or the path of a Python.")
    command = [python, str(resources.SELFTEST / "__main__.py"), *_arguments(use_device)]

    def launch(stdin: int, stdout: Sink, stderr: Sink) -> int:
        pipe = subprocess.PIPE
        # It ends when its input does, so Ctrl-C is for kiln alone.
        with subprocess.Popen(command, stdin=stdin, stdout=pipe, stderr=pipe, start_new_session=True) as process:
            errors = threading.Thread(target=_pour, args=(process.stderr, stderr), daemon=True)
            errors.start()
            _pour(process.stdout, stdout)
            errors.join()
            return process.wait()

    return launch


def _pour(source: IO[bytes] | None, sink: Sink) -> None:
    for line in source or ():
        sink(line)
