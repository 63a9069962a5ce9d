"""Asking a source's build backend for its metadata, on the host. That runs its code, so it gets none of our secrets."""

import json
import os
import sys
import tempfile
from pathlib import Path

from kiln.site.config import Site
from kiln.util import processes, progress
from kiln.util.errors import Finding, Refused, Unavailable

_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "CC", "CXX", "CUDA_HOME")
_NO_TOOLS = 3  # the status with which this ends if pip fails
# pip has the user's whole environment, and takes only wheels, which run nothing. The backend has only `variables`.
_PROGRAM = f"""
import json, os, subprocess, sys, build.util
source, answer, variables = sys.argv[1], sys.argv[2], json.load(sys.stdin)

def scrubbed(command, cwd=None, extra_environ=None):
    quiet = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    subprocess.run(command, cwd=cwd, env=variables | dict(extra_environ or ()), check=True, **quiet)

try:
    fields = build.util.project_wheel_metadata(source, runner=scrubbed)
except subprocess.CalledProcessError as error:
    print(((error.output or b"") + (error.stderr or b"")).decode(errors="replace"), file=sys.stderr)
    sys.exit({_NO_TOOLS})
except Exception as error:
    output = getattr(getattr(error, "exception", error), "output", None)
    sys.exit(output.decode(errors="replace") if output else str(error))
with open(answer, "w", encoding="utf-8") as file:
    for key in ("Name", "Version", "Requires-Dist"):
        file.writelines(key + ": " + value + "\\n" for value in fields.get_all(key) or [])
"""


def ask(folder: Path, label: str, site: Site, env: dict[str, str]) -> bytes:
    """The METADATA of the wheel that the source would give, with these variables."""
    if site.offline:
        message = f"the build backend of {label} is needed, and --offline was given"
        raise Unavailable("offline", message, "Run once without it.")
    message = f"running the build backend of {label} on this host, since its files do not state its requirements"
    progress.report(Finding("note", "lock.backend", message))
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as variables:
        json.dump(_of_backend(scratch) | env, variables)
        variables.seek(0)
        command = [sys.executable, "-I", "-c", _PROGRAM, str(folder), str(answer := Path(scratch, "METADATA"))]
        result = processes.run(command, env=os.environ | _of_pip(site), stdin=variables)
        if result.returncode == 0:
            return answer.read_bytes()
    said = (result.stdout + result.stderr).strip()[-1500:]
    fix = "For a project of yours, declare name, version and dependencies under [project] in its pyproject.toml."
    if result.returncode == _NO_TOOLS:
        message = f"cannot install the build backend of {label} on this host:\n{said}"
        raise Unavailable("project.backend", message, f"Check that pip finds a wheel of each build requirement. {fix}")
    fix = f"It sees none of your variables: set those that it needs under [build.NAME]. {fix}"
    raise Refused("project.metadata", f"cannot read the metadata of {label}:\n{said}", fix)


def _of_backend(scratch: str) -> dict[str, str]:
    harmless = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}
    rust = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")  # maturin asks cargo
    return harmless | {"HOME": scratch, "TMPDIR": scratch, "RUSTUP_HOME": rust}


def _of_pip(site: Site) -> dict[str, str]:
    index = {"PIP_INDEX_URL": site.python.default} if site.python.default else {}
    return index | {"PIP_CERT": str(site.ca_bundle), "PIP_ONLY_BINARY": ":all:"}
