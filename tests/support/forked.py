"""`kiln` in a process that is forked from one which has imported it. Imports are most of a short command's time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kiln.cli import main
from kiln.cli.parser import VERBS

_CONTEXT = multiprocessing.get_context("forkserver")
_IMPORTED_LATE = ("kiln.engine.connect", "kiln.resolver.resolve", "pypi_simple")
# multiprocessing runs the parent's main script in each child, and that is pytest's.
_CONTEXT.set_forkserver_preload([*(f"kiln.cli.{verb}" for verb in VERBS), *_IMPORTED_LATE, "pytest"])


def _read_at_start_up(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG", "LD_"))}


def can_obey(env):
    """Variables that Python reads as it starts come too late for a fork."""
    return _read_at_start_up(env) == _read_at_start_up(os.environ)


def run(words, env, cwd, timeout):
    """The exit status, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_become_kiln, args=(words, env, cwd, outputs))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(["kiln", *words], timeout)
        finally:
            process.terminate()
        return process.exitcode, *(path.read_text() for path in outputs)


def _become_kiln(words, env, cwd, outputs):
    for number, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["kiln", *words]
    sys.exit(main())
