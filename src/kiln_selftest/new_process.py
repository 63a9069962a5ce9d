"""Run a few lines in a new interpreter that knows nothing of pytest or of this package."""

import os
import subprocess
import sys
from typing import Any

from kiln_selftest import explain
from kiln_selftest.outcomes import fail

# `explain` needs the standard library only, and is loaded by path only once something went wrong.
_WRAPPER = """
import sys
code, explain = sys.argv[1:]
del sys.argv[1:]
try:
    exec(code, {"__name__": "__main__"})
except BaseException as error:
    import runpy
    print("\\0failed", runpy.run_path(explain)["exception"](error), end="\\0", flush=True)
    sys.exit(1)
print("\\0done", flush=True)
"""


def run(code: str, **options: Any) -> None:
    """Fail the current check unless the code runs to its end and the interpreter exits cleanly."""
    command = [sys.executable, "-X", "faulthandler", "-c", _WRAPPER, code, explain.__file__]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    except OSError as error:
        fail(f"{os.path.realpath(sys.executable)} cannot be started: {error.strerror}")
    _, failed, explanation = done.stdout.partition("\0failed ")
    if failed:
        fail(explanation.partition("\0")[0])
    finished = "\0done" in done.stdout
    if done.returncode != 0 or not finished:
        status = explain.exit_status(done.returncode)
        if finished:
            status = f"finished its work, then on its way out {status}".removesuffix(" before it gave a result")
        fail(explain.with_output(f"The process {status}", done.stderr))
