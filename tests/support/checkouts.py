"""Copies of this checkout, for tests that run `make` as a user does."""

import shutil
import subprocess
import sys

from support import toys
from support.runner import CHECKOUT


def fresh(folder):
    """What a clone would hold, with the changes that are not yet committed."""
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    return folder


def install(folder):
    """`make setup` in a moment: a .venv that runs this copy's code on the Python that runs the tests."""
    for name, arguments in {"python": "", "kiln": "-m kiln.cli", "pip": "-m pip"}.items():
        script = f'#!/bin/sh\nPYTHONPATH="{folder}/src" exec "{sys.executable}" {arguments} "$@"\n'
        toys.write(folder / ".venv/bin" / name, script).chmod(0o755)
    (folder / ".venv/.installed").touch()
    return folder


def commit(folder):
    """Makes the folder a repository of one commit, and returns its id."""
    script = "git init -q && git add -A && git -c user.name=t -c user.email=t@test commit -qm t && git rev-parse HEAD"
    return subprocess.check_output(script, shell=True, cwd=folder, text=True).strip()
