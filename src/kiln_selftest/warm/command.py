"""Running the command that warms an image."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from typing import IO

from kiln_selftest import explain

_POLL_SECONDS = 0.05


def run(
    command: list[str], env: Mapping[str, str], timeout: float, output: IO[bytes], stop: threading.Event
) -> str | None:
    """What went wrong, if anything. No descendant outlives it, or a cache could change while it is read."""
    try:
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    except OSError as error:
        return f"cannot start {command[0]}: {error.strerror}"
    deadline = time.monotonic() + timeout
    try:
        while (status := process.poll()) is None:
            if stop.wait(_POLL_SECONDS) or time.monotonic() > deadline:
                return f"it had not ended after {timeout:g} s, which is `timeout` in [warm]"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return f"it {explain.exit_status(status)}".replace(" before it gave a result", "") if status else None
