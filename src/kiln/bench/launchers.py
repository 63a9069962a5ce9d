"""Where a worker runs: in a container, or under a Python of this host. Both get this kiln's workloads."""

import os
import subprocess
import threading
from dataclasses import replace
from typing import IO

from kiln.bench.worker import Launcher, Sink
from kiln.dockerfile import context
from kiln.engine import container
from kiln.engine.base import Engine, Image
from kiln.host.allocate import Allocation
from kiln.selftest import payload
from kiln.util import home, platforms
from kiln.util.digests import fingerprint
from kiln.util.errors import BadInput

_FOLDER = "/opt/kiln-bench"


def _arguments(use_device: bool) -> list[str]:
    return ["--as-bench", "device" if use_device else "cpu"]


def in_container(engine: Engine, image: Image, python: str, allocation: Allocation) -> Launcher:
    command = [python, f"{_FOLDER}/kiln_selftest/__main__.py", *_arguments(bool(allocation.cards))]
    files = {f"{_FOLDER}/{name}": path for name, path in payload.own_files(image.platform).items()}
    spec = container.Container(image.id, command, env=allocation.env, files=files, host_config=allocation.host_config)
    return lambda stdin, stdout, stderr: container.run(engine, replace(spec, stdin=stdin), stdout, stderr)


def on_host(python: str, *, use_device: bool) -> Launcher:
    if not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise BadInput("bench.python", f"{python} is not a program", "Name an image, or the path of a Python.")
    files = payload.own_files(platforms.native())
    folder = home.folder("kits", fingerprint(files)[:16])
    context.write(files, folder)
    command = [python, str(folder / "kiln_selftest/__main__.py"), *_arguments(use_device)]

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
