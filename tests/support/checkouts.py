"""Copies of this checkout, for tests that run `make` as a user does."""

import shutil
import subprocess
import sys
from pathlib import Path

from support.runner import CHECKOUT


def fresh(folder):
    """What a clone would hold, with the changes that are not yet committed."""
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    return folder


def installed(folder):
    """The same after `make setup`, in a moment: its .venv leads to the programs of the one that runs the tests."""
    venv = fresh(folder) / ".venv"
    (venv / "bin").mkdir(parents=True)
    programs = Path(sys.executable).parent
    for name in ("kiln", "pip", "python"):
        (venv / "bin" / name).write_text(f'#!/bin/sh\nexec "{programs / name}" "$@"\n')
        (venv / "bin" / name).chmod(0o755)
    for marker in (".installed", ".developer"):
        (venv / marker).touch()
    return folder
